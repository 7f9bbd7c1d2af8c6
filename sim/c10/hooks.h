// The hooks that a vendor's library gives LibTorch.
#pragma once

#include "c10/core/Device.h"

namespace accel::sim::internal {

// LibTorch keeps the first hooks that it finds for the life of the process. So
// these are registered at start-up, and answer from whatever machine is
// running. A real vendor's hooks are never replaced.
void RegisterBuiltInHooks();
// Does nothing the second time.
void RegisterPrivateUseHooks();
// Whether LibTorch is using the simulator's hooks for that type.
bool HooksAreOurs(c10::DeviceType type);

}  // namespace accel::sim::internal
