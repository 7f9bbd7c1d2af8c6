// The devices that CUDA's calls name. Functions here throw a Failure.
#pragma once

#include "accel/sim/machine/driver.h"
#include "accel/sim/machine/machine.h"

namespace accel::sim::internal::cuda {

// The release of CUDA whose interface the stand-ins have.
inline constexpr int kVersion = 13000;

Machine& TheMachine();

SimDevice& DeviceAt(int index);
// These two also create the device's context, and fail for a fault.
SimDevice& StartDevice(int index);
SimDevice& StartCurrentDevice();

// The calling thread's. It need not be valid.
int CurrentDeviceIndex();

}  // namespace accel::sim::internal::cuda
