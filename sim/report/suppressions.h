// Lines of KIND:PATTERN, which excuse hazards. docs/ci.md has the format. Users
// store these files, so whatever is read today must mean the same for good.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

#include "accel/sim/check/hazard_kind.h"
#include "accel/sim/report/stack.h"

namespace accel::sim::internal {

// The text goes to each process in an environment variable.
inline constexpr size_t kMaxSuppressionBytes = 32 << 10;

struct Suppression {
  int line;
  // The line, with no comment.
  std::string text;
  // The comment at its end, if any.
  std::string reason;
  // Empty for every kind.
  std::optional<HazardKind> kind;
  // For fnmatch.
  std::string glob;

  // Either stack may be null. This resolves them; see Stack::frames.
  bool Matches(HazardKind hazard, const Stack* first,
               const Stack* second) const;
};

// An error names the line.
absl::StatusOr<std::vector<Suppression>> ParseSuppressions(
    std::string_view text);

}  // namespace accel::sim::internal
