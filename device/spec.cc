#include "accel/device/spec.h"

#include <algorithm>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"

#include "accel/base/list.h"
#include "accel/base/status_macros.h"
#include "accel/base/text.h"

namespace accel {
namespace {

using internal::ParseDigits;
using internal::Quote;
using Kind = DeviceSpec::Kind;

constexpr int kMaxCount = 65536;

template <typename... Parts>
absl::Status Because(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

bool IsNegative(std::string_view item) {
  return absl::ConsumePrefix(&item, "-") && ParseDigits(item).value_or(0) > 0;
}

absl::StatusOr<int> ParseNumber(std::string_view item) {
  std::string_view digits = item;
  if (!absl::ConsumePrefix(&digits, "+") && !IsNegative(item))
    absl::ConsumePrefix(&digits, "-");
  if (const std::optional<int> number = ParseDigits(digits)) return *number;
  return Because(Quote(item),
                 " is not a whole number; write a count like \"2\" or indices "
                 "like \"0,1\"");
}

absl::StatusOr<int> ParseIndex(std::string_view item) {
  if (IsNegative(item)) {
    return Because(
        Quote(item),
        " is a negative index; \"-1\" means all devices only on its own");
  }
  ACCEL_ASSIGN_OR_RETURN(const int index, ParseNumber(item));
  if (index > kMaxDeviceIndex) {
    return Because("index ", Quote(item),
                   " is out of range; use one from 0 to ", kMaxDeviceIndex);
  }
  return index;
}

absl::StatusOr<DeviceSpec> ParseCount(std::string_view item) {
  if (IsNegative(item)) {
    if (ParseDigits(item.substr(1)) == 1) return DeviceSpec{.kind = Kind::kAll};
    return Because("a negative count; use \"-1\" for all devices");
  }
  ACCEL_ASSIGN_OR_RETURN(const int count, ParseNumber(item));
  if (count == 0)
    return Because(
        "a lone number is a count, and this is a count of zero; for device 0 "
        "write \"0,\"");
  if (count > kMaxCount)
    return Because("the count is above the limit of ", kMaxCount,
                   "; use \"-1\" for all devices");
  return DeviceSpec{.kind = Kind::kCount, .count = count};
}

size_t RangeDash(std::string_view item) { return item.find('-', 1); }

absl::Status AddIndices(std::string_view item, DeviceSpec& spec) {
  const size_t dash = RangeDash(item);
  ACCEL_ASSIGN_OR_RETURN(const int first, ParseIndex(item.substr(0, dash)));
  int last = first;
  if (dash != std::string_view::npos) {
    if (dash + 1 == item.size())
      return Because("the range ", Quote(item),
                     " has no end; write it like \"0-3\"");
    ACCEL_ASSIGN_OR_RETURN(last, ParseIndex(item.substr(dash + 1)));
  }
  if (last < first) {
    return Because("the range ", Quote(item), " runs backwards; write \"", last,
                   "-", first, "\"");
  }
  for (int index = first; index <= last; ++index) {
    if (std::ranges::count(spec.indices, index) > 0) {
      return Because("device ", index,
                     " is named twice; name each device once");
    }
    spec.indices.push_back(index);
  }
  return absl::OkStatus();
}

// Reads "cuda", "cuda:1" or "cuda:1-3".
absl::Status AddNamed(std::string_view item, bool alone, DeviceSpec& spec) {
  const size_t colon = item.find(':');
  const bool has_index = colon != std::string_view::npos;
  const size_t dash =
      has_index ? item.find('-', colon + 2) : std::string_view::npos;
  ACCEL_ASSIGN_OR_RETURN(const Device device,
                         ParseDevice(item.substr(0, dash)));
  if (spec.type && spec.type != device.type()) {
    return Because("it mixes vendors (", DeviceTypeName(*spec.type), " and ",
                   DeviceTypeName(device.type()),
                   "); name devices of one vendor");
  }
  spec.type = device.type();
  if (has_index && (!device.is_cpu() || dash != std::string_view::npos))
    return AddIndices(item.substr(colon + 1), spec);
  if (!alone) {
    return Because(
        Quote(item),
        device.is_cpu()
            ? " must stand alone; for several CPU workers give a count"
            : " in a list needs an index, as in \"cuda:0,cuda:1\"");
  }
  spec.kind = Kind::kCurrent;
  return absl::OkStatus();
}

absl::StatusOr<DeviceSpec> Parse(std::string_view text) {
  ACCEL_ASSIGN_OR_RETURN(internal::TypedList list,
                         internal::SplitTypedList(text));
  if (list.items.empty()) {
    if (!list.is_list) return DeviceSpec{};
    return Because(
        "no devices are named; write indices like \"0,1\", or \"cpu\"");
  }
  for (std::string& item : list.items) absl::AsciiStrToLower(&item);
  if (const std::string& item = list.items[0]; !list.is_list) {
    if (item == "auto") return DeviceSpec{};
    if (item == "all") return DeviceSpec{.kind = Kind::kAll};
    if (!absl::ascii_isalpha(item[0]) && RangeDash(item) == std::string::npos)
      return ParseCount(item);
  }
  DeviceSpec spec{.kind = Kind::kIndices};
  for (const std::string& item : list.items) {
    ACCEL_RETURN_IF_ERROR(absl::ascii_isalpha(item[0])
                              ? AddNamed(item, list.items.size() == 1, spec)
                              : AddIndices(item, spec));
  }
  return spec;
}

}  // namespace

absl::StatusOr<DeviceSpec> ParseDeviceSpec(std::string_view text) {
  absl::StatusOr<DeviceSpec> spec = Parse(text);
  if (!spec.ok())
    return Because("bad device spec ", Quote(text), ": ",
                   spec.status().message());
  return spec;
}

}  // namespace accel
