#pragma once

#include "c10/core/DeviceType.h"

namespace accel::sim::internal {

// Gives LibTorch the simulator's devices, streams and events for that type.
void RegisterGuard(c10::DeviceType type);
void UnregisterGuard(c10::DeviceType type);

// Autograd starts its threads only once, one for each device that it counts at
// the time. This calls `start_autograd` while the guards claim to have as many
// devices as any machine can.
void WithMostDevices(void (*start_autograd)());

}  // namespace accel::sim::internal
