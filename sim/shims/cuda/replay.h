#pragma once

#include "accel/sim/machine/driver.h"
#include "accel/sim/shims/cuda/graph.h"

namespace accel::sim::internal::cuda {

// Runs the graph as the stream's next work. Its other branches get streams of
// their own, so that the checker sees races between them. Throws a Failure.
void Replay(const Graph& graph, StreamRef stream);

// For a node that is being replayed, and whose pinned memory has been freed. If
// it was released too, this throws a Failure.
void ReportStalePinned(Access use, StreamRef stream, bool is_released);

}  // namespace accel::sim::internal::cuda
