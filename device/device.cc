#include "accel/device/device.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <optional>
#include <ostream>

#include "absl/base/attributes.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"

#include "accel/base/mutex.h"
#include "accel/base/text.h"

namespace accel {
namespace {

using internal::kMaxDeviceTypes;
using internal::Quote;

constexpr size_t kLongestTypeName = 31;

// Append-only, so that readers need no lock.
constinit std::array<std::string_view, kMaxDeviceTypes> type_names = {
    "cpu", "cuda", "xpu", "mps", "mlu", "musa"};
constinit std::atomic<int> type_count = 6;
constinit internal::Mutex registration_mutex;

std::optional<DeviceType> FindType(std::string_view name) {
  const int count = type_count.load(std::memory_order_acquire);
  for (int i = 0; i < count; ++i) {
    if (type_names[i] == name) return static_cast<DeviceType>(i);
  }
  if (name == "rocm" || name == "hip") return DeviceType::kCuda;
  return std::nullopt;
}

std::optional<Device> ParseExact(std::string_view text) {
  const size_t colon = text.find(':');
  const std::optional<DeviceType> type = FindType(text.substr(0, colon));
  if (!type) return std::nullopt;
  if (colon == std::string_view::npos) return Device(*type);
  const std::string_view digits = text.substr(colon + 1);
  const std::optional<int> index = internal::ParseDigits(digits);
  const int largest = *type == DeviceType::kCpu ? 0 : kMaxDeviceIndex;
  if (!index || *index > largest || (digits.size() > 1 && digits[0] == '0'))
    return std::nullopt;
  return Device(*type, *index);
}

std::string WhyNotAType(std::string_view name) {
  if (name.empty())
    return "no device type is named; write it like \"cuda:0\" or \"cpu\"";
  if (internal::ParseDigits(name)) {
    return absl::StrCat("an index needs a device type, as in ",
                        Quote(absl::StrCat("cuda:", name)));
  }
  if (name == "gpu" || name == "auto") {
    return absl::StrCat(Quote(name),
                        " is a way to choose an accelerator, not a device; "
                        "name a type, as in \"cuda:0\"");
  }
  const size_t letters = name.find_last_not_of("0123456789 ") + 1;
  if (FindType(name.substr(0, letters))) {
    return absl::StrCat("a colon must come before the index, as in \"",
                        name.substr(0, letters), ":",
                        absl::StripAsciiWhitespace(name.substr(letters)), "\"");
  }
  std::vector<std::string_view> names;
  for (const DeviceType type : DeviceTypes())
    names.push_back(DeviceTypeName(type));
  return absl::StrCat("unknown device type ", Quote(name),
                      internal::Suggestion(name, names));
}

std::string WhyNotAnIndex(std::string_view name, std::string_view digits) {
  const std::string example = absl::StrCat("; write it like \"", name, ":0\"");
  if (digits.empty())
    return absl::StrCat("no index follows the colon", example);
  if (digits[0] == '-') return absl::StrCat("the index is negative", example);
  const std::optional<int> index = internal::ParseDigits(digits);
  if (!index) return absl::StrCat("the index is not a whole number", example);
  if (name == "cpu") return "there is one CPU device; write \"cpu\"";
  if (*index > kMaxDeviceIndex) {
    return absl::StrCat("the index is out of range; use one from 0 to ",
                        kMaxDeviceIndex);
  }
  return absl::StrCat("the index has a leading zero; write \"", name, ":",
                      *index, "\"");
}

ABSL_ATTRIBUTE_NOINLINE absl::StatusOr<Device> ParseTyped(
    std::string_view text) {
  const auto error = [text](std::string_view why) {
    return absl::InvalidArgumentError(
        absl::StrCat("bad device ", Quote(text), ": ", why));
  };
  if (text.size() > internal::kMaxInputBytes) {
    return error(
        absl::StrCat("it is longer than ", internal::kMaxInputBytes, " bytes"));
  }
  const std::string typed =
      absl::AsciiStrToLower(internal::NormalizeTyped(text));
  const std::string_view bare = internal::Unquote(typed);
  const size_t colon = bare.find(':');
  const std::string_view name =
      absl::StripAsciiWhitespace(bare.substr(0, colon));
  const std::optional<DeviceType> type = FindType(name);
  if (!type) return error(WhyNotAType(name));
  if (colon == std::string_view::npos) return Device(*type);
  const std::string_view digits =
      absl::StripAsciiWhitespace(bare.substr(colon + 1));
  if (const std::optional<Device> device =
          ParseExact(absl::StrCat(name, ":", digits)))
    return *device;
  return error(WhyNotAnIndex(name, digits));
}

}  // namespace

std::string_view DeviceTypeName(DeviceType type) {
  const int i = static_cast<int>(type);
  return i < type_count.load(std::memory_order_acquire) ? type_names[i]
                                                        : "unregistered";
}

std::vector<DeviceType> DeviceTypes() {
  std::vector<DeviceType> types(type_count.load(std::memory_order_acquire));
  for (size_t i = 0; i < types.size(); ++i)
    types[i] = static_cast<DeviceType>(i);
  return types;
}

absl::StatusOr<DeviceType> RegisterDeviceType(std::string_view name) {
  const auto allowed = [](char c) {
    return absl::ascii_islower(c) || absl::ascii_isdigit(c) || c == '_';
  };
  const bool reserved = name == "auto" || name == "gpu" || name == "all";
  if (name.empty() || name.size() > kLongestTypeName ||
      !absl::ascii_islower(name[0]) || !std::ranges::all_of(name, allowed) ||
      reserved) {
    return absl::InvalidArgumentError(absl::StrCat(
        Quote(name), " cannot name a device type: use up to ", kLongestTypeName,
        " lower-case letters, digits and \"_\", starting with a letter, other "
        "than auto, gpu and all"));
  }
  const internal::ScopedLock lock(registration_mutex);
  if (const std::optional<DeviceType> known = FindType(name)) return *known;
  const int next = type_count.load();
  if (next == kMaxDeviceTypes) {
    return absl::ResourceExhaustedError(absl::StrCat("cannot add ", Quote(name),
                                                     ": there are already ",
                                                     next, " device types"));
  }
  static char storage[kMaxDeviceTypes][kLongestTypeName];
  type_names[next] = {storage[next], name.copy(storage[next], name.size())};
  type_count.store(next + 1, std::memory_order_release);
  return static_cast<DeviceType>(next);
}

std::string Device::ToString() const {
  if (!has_index()) return std::string(DeviceTypeName(type_));
  return absl::StrCat(DeviceTypeName(type_), ":", index_);
}

absl::StatusOr<Device> ParseDevice(std::string_view text) {
  if (const std::optional<Device> device = ParseExact(text)) return *device;
  return ParseTyped(text);
}

std::ostream& operator<<(std::ostream& out, Device device) {
  return out << device.ToString();
}

std::ostream& operator<<(std::ostream& out, DeviceType type) {
  return out << DeviceTypeName(type);
}

bool AbslParseFlag(std::string_view text, Device* device, std::string* error) {
  const absl::StatusOr<Device> parsed = ParseDevice(text);
  if (parsed.ok()) {
    *device = *parsed;
  } else {
    *error = parsed.status().message();
  }
  return parsed.ok();
}

std::string AbslUnparseFlag(Device device) { return device.ToString(); }

}  // namespace accel
