#pragma once

#include <vector>

#include "absl/status/statusor.h"

#include "accel/tools/internal/report.h"

namespace accel::internal {

// Times copies and the prefetcher on `device`. The CPU has nothing to measure.
// A simulated device runs the same code on small tensors, and gets no figures.
absl::StatusOr<std::vector<Measurement>> Bench(Device device);

}  // namespace accel::internal
