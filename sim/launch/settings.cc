#include "accel/sim/launch/settings.h"

#include <vector>

#include "absl/strings/str_cat.h"
#include "nlohmann/json.hpp"

#include "accel/base/status_macros.h"
#include "accel/base/text.h"
#include "accel/sim/launch/protocol.h"

namespace accel::internal {
namespace {

// A path is any bytes, which a JSON string cannot hold.
using Bytes = std::vector<unsigned char>;

}  // namespace

std::string EncodeSettings(const Settings& settings) {
  const sim::Faults& faults = settings.faults;
  nlohmann::json json = {{"spec", settings.spec},
                         {"trace_file", Bytes(settings.trace_file.begin(),
                                              settings.trace_file.end())},
                         {"suppressions", settings.suppressions},
                         {"values_off", settings.values_off},
                         {"lists_peaks", settings.lists_peaks},
                         {"fail_initialization", faults.fail_initialization},
                         {"fail_allocation", faults.fail_allocation},
                         {"refuse_pinning", faults.refuse_pinning},
                         {"lose_after", faults.lose_after}};
  if (settings.memory_bytes) json["memory_bytes"] = *settings.memory_bytes;
  if (faults.lose_device) json["lose_device"] = faults.lose_device->ToString();
  return json.dump(-1, ' ', /*ensure_ascii=*/true,
                   nlohmann::json::error_handler_t::replace);
}

absl::StatusOr<Settings> DecodeSettings(std::string_view text) {
  try {
    const nlohmann::json json = nlohmann::json::parse(text);
    const auto trace_file = json.at("trace_file").get<Bytes>();
    Settings settings{
        .spec = json.at("spec"),
        .faults = {.fail_initialization = json.at("fail_initialization"),
                   .fail_allocation = json.at("fail_allocation"),
                   .refuse_pinning = json.at("refuse_pinning"),
                   .lose_after = json.at("lose_after")},
        .trace_file = {trace_file.begin(), trace_file.end()},
        .suppressions = json.at("suppressions"),
        .values_off = json.at("values_off"),
        .lists_peaks = json.at("lists_peaks")};
    if (json.contains("memory_bytes"))
      settings.memory_bytes = json["memory_bytes"].get<int64_t>();
    if (json.contains("lose_device")) {
      ACCEL_ASSIGN_OR_RETURN(
          settings.faults.lose_device,
          ParseDevice(json["lose_device"].get<std::string>()));
    }
    return settings;
  } catch (const nlohmann::json::exception& error) {
    return absl::InvalidArgumentError(
        absl::StrCat(kSettingsVariable,
                     " is not as simulate set it: ", Printable(error.what())));
  }
}

}  // namespace accel::internal
