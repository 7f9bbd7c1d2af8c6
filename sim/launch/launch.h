#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"

#include "accel/sim/launch/settings.h"

namespace accel::internal {

// Runs `command` on a simulated machine and waits for it. Returns its exit
// status (128 plus the signal, if one ended it), or 66 if it had a hazard.
absl::StatusOr<int> RunSimulated(Settings settings,
                                 std::vector<std::string> command);

// The running program's own file.
std::string ThisProgram();

}  // namespace accel::internal
