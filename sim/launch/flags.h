#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"

namespace accel::internal {

// Parses the flags, and returns the other arguments. --help prints `usage` and
// the flags that are defined in `source_file`, and exits 0, as --version does
// with the version. After a bad flag the rest are still set.
absl::StatusOr<std::vector<std::string>> ParseFlags(
    absl::Span<char* const> arguments, std::string_view usage,
    std::string_view source_file);

// A path as the user meant it: `bazel run` starts programs in another folder.
std::string UserPath(const std::string& path);

}  // namespace accel::internal
