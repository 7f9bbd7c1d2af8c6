#pragma once

#include "accel/sim/machine/machine.h"

namespace accel::sim::internal {

// Sends faults on protected host pages to `machine`, or with null stops doing
// so. Any other fault goes to the handler that was there before.
//
// `is_helper_thread` tells a thread that does part of an operator for another.
void HandlePageFaults(Machine* machine, bool (*is_helper_thread)());

}  // namespace accel::sim::internal
