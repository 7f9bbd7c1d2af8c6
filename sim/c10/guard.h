#pragma once

#include "c10/core/DeviceType.h"

namespace accel::sim::internal {

// Gives LibTorch the simulator's devices, streams and events for that type.
void RegisterGuard(c10::DeviceType type);
void UnregisterGuard(c10::DeviceType type);

// Autograd starts its threads once, one for each device it then counts. Calls
// `start_autograd` while the guards claim as many devices as any machine has.
void WithMostDevices(void (*start_autograd)());

}  // namespace accel::sim::internal
