#pragma once

#include <memory>

#include "absl/status/status.h"

#include "accel/sim/machine/machine.h"

namespace accel::sim::internal {

// Puts `machine` beneath LibTorch. Refuses when another is running, or when
// this process's LibTorch cannot take it.
absl::Status StartMachine(const std::shared_ptr<Machine>& machine);

// Lets later machines in this process have more devices than the first.
void PrepareForMoreMachines();

// No other thread may be using its devices.
void StopMachine();

}  // namespace accel::sim::internal
