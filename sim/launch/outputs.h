// The files that --trace and --report name.
#pragma once

#include <initializer_list>
#include <string>

#include "absl/status/statusor.h"

namespace accel::internal {

enum class Output { kTrace, kReport };

// Checks now that an output can be written, rather than when the program ends,
// and that it replaces nothing but an earlier one. Returns its absolute path,
// since the program may change its folder.
absl::StatusOr<std::string> PrepareOutput(
    Output output, const std::string& path,
    std::initializer_list<std::string> other_files);

// For a write that has just failed, and set errno.
absl::Status CannotWrite(Output output, const std::string& path);

}  // namespace accel::internal
