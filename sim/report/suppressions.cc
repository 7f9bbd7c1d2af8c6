#include "accel/sim/report/suppressions.h"

#include <fnmatch.h>

#include <algorithm>
#include <array>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

#include "accel/base/status_macros.h"
#include "accel/base/text.h"
#include "accel/sim/report/hazard.h"

namespace accel::sim::internal {
namespace {

using accel::internal::Quote;

absl::StatusOr<std::optional<HazardKind>> ParseKind(std::string_view text) {
  const std::string name = absl::StrReplaceAll(
      absl::AsciiStrToLower(accel::internal::NormalizeTyped(text)),
      {{"_", "-"}});
  if (name == "*") return std::nullopt;
  const auto found = std::ranges::find(kHazardKindNames, name);
  if (found == std::end(kHazardKindNames))
    return absl::InvalidArgumentError(
        absl::StrCat("unknown kind of hazard ", Quote(name),
                     accel::internal::Suggestion(name, kHazardKindNames)));
  return static_cast<HazardKind>(found - std::begin(kHazardKindNames));
}

absl::StatusOr<Suppression> ParseLine(int line, std::string_view text) {
  if (accel::internal::Printable(text) != text)
    return absl::InvalidArgumentError(
        absl::StrCat(Quote(text), " is not plain UTF-8 text"));
  const size_t colon = text.find(':');
  if (colon == std::string_view::npos)
    return absl::InvalidArgumentError(absl::StrCat(
        Quote(text), " is not KIND:PATTERN, such as stream-race:loader.py"));
  ACCEL_ASSIGN_OR_RETURN(const std::optional<HazardKind> kind,
                         ParseKind(text.substr(0, colon)));
  std::string_view pattern = absl::StripAsciiWhitespace(text.substr(colon + 1));
  const bool at_start = absl::ConsumePrefix(&pattern, "^");
  const bool at_end = absl::ConsumeSuffix(&pattern, "$");
  if (pattern.empty())
    return absl::InvalidArgumentError(
        absl::StrCat(Quote(text), " has no pattern; * matches everything"));
  return Suppression{
      line, std::string(text), "", kind,
      absl::StrCat(at_start ? "" : "*",
                   absl::StrReplaceAll(
                       pattern, {{"\\", "\\\\"}, {"?", "\\?"}, {"[", "\\["}}),
                   at_end ? "" : "*")};
}

}  // namespace

bool Suppression::Matches(HazardKind hazard, const Stack* first,
                          const Stack* second) const {
  if (kind.value_or(hazard) != hazard) return false;
  const auto matches = [this](const std::string& name) {
    return fnmatch(glob.c_str(), name.c_str(), 0) == 0;
  };
  const auto matches_frame = [&matches](const Frame& frame) {
    return frame.owner != Frame::Owner::kPlatform &&
           (matches(frame.function) || matches(frame.module) ||
            matches(frame.file) ||
            matches(absl::StrCat(frame.file, ":", frame.line)));
  };
  // This lets * alone match a hazard whose places are unknown.
  return matches("") ||
         std::ranges::any_of(
             std::array{first, second}, [&](const Stack* stack) {
               return stack != nullptr &&
                      std::ranges::any_of(stack->frames(), matches_frame);
             });
}

absl::StatusOr<std::vector<Suppression>> ParseSuppressions(
    std::string_view text) {
  if (text.size() > kMaxSuppressionBytes)
    return absl::InvalidArgumentError(
        absl::StrCat("it is longer than ",
                     accel::internal::FormatBytes(kMaxSuppressionBytes)));
  const std::string plain =
      absl::StrReplaceAll(absl::StripPrefix(text, "\xEF\xBB\xBF"),
                          {{"\r\n", "\n"}, {"\r", "\n"}, {"\t", " "}});
  std::vector<Suppression> suppressions;
  int number = 0;
  for (std::string_view line : absl::StrSplit(plain, '\n')) {
    ++number;
    const std::pair<std::string_view, std::string_view> parts =
        absl::StrSplit(line, absl::MaxSplits(" #", 1));
    line = absl::StripAsciiWhitespace(parts.first);
    if (line.empty() || absl::StartsWith(line, "#")) continue;
    absl::StatusOr<Suppression> suppression = ParseLine(number, line);
    if (!suppression.ok())
      return absl::InvalidArgumentError(
          absl::StrCat("line ", number, ": ", suppression.status().message()));
    suppression->reason =
        accel::internal::Printable(absl::StripAsciiWhitespace(parts.second));
    suppressions.push_back(*std::move(suppression));
  }
  return suppressions;
}

}  // namespace accel::sim::internal
