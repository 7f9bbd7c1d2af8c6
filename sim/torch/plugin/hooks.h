// The hooks that a vendor's library gives LibTorch.
#pragma once

#include "c10/core/Device.h"

namespace accel::sim::internal {

// A simulated Mac runs the first version of this release.
inline constexpr unsigned kMacOsRelease = 26;

// LibTorch keeps the first hooks that it finds for the life of the process. So
// these are registered at start-up, and answer from whatever machine is
// running. A real vendor's hooks are never replaced.
void RegisterBuiltInHooks();
// Makes a CUDA build of LibTorch act as one without CUDA, so that another
// vendor can be its accelerator. It is too late once LibTorch has been asked
// about CUDA.
void HideCudaBuild();
// Does nothing the second time.
void RegisterPrivateUseHooks();
// Whether LibTorch is using the simulator's hooks for that type.
bool HooksAreOurs(c10::DeviceType type);

}  // namespace accel::sim::internal
