// Intel's masks, which choose a set of devices and never reorder them.
#include <optional>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

#include "accel/base/text.h"
#include "accel/device/internal/mask_grammar.h"

namespace accel::internal {
namespace {

std::vector<VisibleDevice> Chosen(const MaskInput& input,
                                  const std::vector<bool>& chosen) {
  std::vector<VisibleDevice> devices;
  for (size_t i = 0; i < chosen.size(); ++i) {
    if (!chosen[i]) continue;
    devices.push_back(input.devices[i]);
    devices.back().id = absl::StrCat(i);
  }
  return devices;
}

// Reads "N", or "N.M" as card N where tiles are allowed.
std::optional<int> Card(std::string_view entry, const MaskInput& input,
                        bool allow_tiles) {
  entry = absl::StripAsciiWhitespace(entry);
  const std::optional<int> index =
      ParseDigits(allow_tiles ? entry.substr(0, entry.find('.')) : entry);
  return index && *index < std::ssize(input.devices) ? index : std::nullopt;
}

std::string NamesNoDevice(std::string_view entry) {
  return absl::StrCat("entry ", Quote(entry),
                      " names no device, so the driver skips it");
}

}  // namespace

MaskOutput ReadAffinityMask(std::string_view value, const MaskInput& input,
                            bool composite) {
  if (value.empty() || value == "default") return {.devices = input.devices};
  MaskOutput output;
  std::vector<bool> chosen(input.devices.size());
  for (const std::string_view entry :
       absl::StrSplit(value, ',', absl::SkipEmpty())) {
    if (const std::optional<int> index = Card(entry, input, composite)) {
      chosen[*index] = true;
    } else if (Card(entry, input, /*allow_tiles=*/true)) {
      output.problem =
          absl::StrCat(NamesNoDevice(entry),
                       "; card.tile needs ZE_FLAT_DEVICE_HIERARCHY=COMPOSITE");
    } else {
      output.problem = NamesNoDevice(entry);
    }
  }
  output.devices = Chosen(input, chosen);
  return output;
}

MaskOutput ReadOneApiSelector(std::string_view value, const MaskInput& input) {
  MaskOutput output;
  std::vector<bool> accepted(input.devices.size());
  std::vector<bool> discarded(input.devices.size());
  bool only_discards = true;
  const std::string lower = absl::AsciiStrToLower(value);
  for (std::string_view term : absl::StrSplit(lower, ';', absl::SkipEmpty())) {
    const bool discard = absl::ConsumePrefix(&term, "!");
    only_discards &= discard;
    const std::pair<std::string_view, std::string_view> parts =
        absl::StrSplit(term, absl::MaxSplits(':', 1));
    if (parts.second.empty()) {
      return {.problem = absl::StrCat(
                  "term ", Quote(term),
                  " is not backend:devices; write it like level_zero:0,1")};
    }
    // LibTorch uses only Level Zero.
    if (parts.first != "level_zero" && parts.first != "*") continue;
    std::vector<bool>& marked = discard ? discarded : accepted;
    for (const std::string_view entry :
         absl::StrSplit(parts.second, ',', absl::SkipEmpty())) {
      if (entry == "*" || entry == "gpu" || entry == "*.*") {
        marked.assign(marked.size(), true);
      } else if (const std::optional<int> index =
                     Card(entry, input, /*allow_tiles=*/true)) {
        marked[*index] = true;
      } else if (entry != "cpu" && entry != "fpga" && !discard) {
        output.problem = NamesNoDevice(entry);
      }
    }
  }
  for (size_t i = 0; i < accepted.size(); ++i)
    accepted[i] = (accepted[i] || only_discards) && !discarded[i];
  output.devices = Chosen(input, accepted);
  if (output.devices.empty() && output.problem.empty() &&
      !input.devices.empty()) {
    output.problem =
        "it selects no level_zero device, and LibTorch uses no other kind";
  }
  return output;
}

}  // namespace accel::internal
