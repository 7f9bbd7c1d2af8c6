#pragma once

namespace accel::sim::internal {

// Gives Python torch.classes.accel.Machine, for what torch has no generic call.
// The vendors' modules in python/accel_simulate/torch_hook are written over it.
void RegisterPythonClass();

}  // namespace accel::sim::internal
