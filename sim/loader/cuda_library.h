#pragma once

#include "absl/status/status.h"

#include "accel/sim/vendors/torch_release.h"

namespace accel::internal {

// A front end calls this, to say how its start went.
void OnFrontEndStarted(const absl::Status& status, TorchRelease release);

}  // namespace accel::internal
