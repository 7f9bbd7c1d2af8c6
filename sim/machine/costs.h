#pragma once

#include <cstdint>

#include "absl/status/status.h"

#include "accel/sim/machine/operation.h"
#include "accel/sim/machine/options.h"

namespace accel::sim::internal {

absl::Status ValidateCosts(const CostModel& costs);

// In virtual nanoseconds.
int64_t DurationOf(const Operation& operation, const CostModel& costs);

}  // namespace accel::sim::internal
