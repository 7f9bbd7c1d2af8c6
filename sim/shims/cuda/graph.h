// A graph is a list of operations that have not run, each tied to the addresses
// that it was captured with.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "accel/sim/check/access.h"
#include "accel/sim/check/vector_clock.h"
#include "accel/sim/machine/address_table.h"
#include "accel/sim/machine/driver.h"

namespace accel::sim::internal::cuda {

// Does an operation's work, and submits it to the stream.
using Runner = std::function<void(StreamRef)>;

struct GraphNode {
  struct Use {
    Access access;
    std::shared_ptr<const MemoryFate> fate;
  };

  Runner run;
  const Stack* stack;
  std::vector<Use> uses;
  // Each stream of the capture makes a branch. The first is number 0.
  int branch = 0;
  // How many nodes of each branch come before it.
  VectorClock after;
};

struct Graph {
  SimDevice* device;
  int branches = 1;
  // In the order of their capture. A graph's instances share them.
  std::vector<std::shared_ptr<const GraphNode>> nodes;
  // The program's user objects.
  std::vector<std::shared_ptr<void>> retained;
};

// Makes the pointer a cudaGraph_t, until that is destroyed.
void AddGraphHandle(const std::shared_ptr<Graph>& graph);
void RemoveGraphHandle(Graph* graph);

}  // namespace accel::sim::internal::cuda
