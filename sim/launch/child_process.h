#pragma once

#include <sys/types.h>

#include <chrono>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"

namespace accel::internal {

// Runs `command` as if this process were not in between: it gets each signal
// that is meant for it once, and dies if this process is killed. Returns its
// exit status, or 128 plus the signal that ended it. Meanwhile it keeps calling
// `look`, which says how long to pause for.
absl::StatusOr<int> RunChild(
    std::vector<std::string> command,
    absl::FunctionRef<std::chrono::milliseconds(pid_t child)> look);

}  // namespace accel::internal
