#include "accel/sim/shims/cuda/graph.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <utility>

#include "accel/base/locked_global.h"
#include "accel/sim/shims/cuda/capture.h"
#include "accel/sim/shims/cuda/device.h"
#include "accel/sim/shims/cuda/errors.h"
#include "accel/sim/shims/cuda/replay.h"
#include "accel/sim/shims/cuda/stream.h"

namespace accel::sim::internal::cuda {

// What a cudaGraphExec_t points at.
struct GraphInstance {
  const Graph graph;
  std::optional<RecordedEvent> last_launch;
};

namespace {

// Objects leave this table before they are destroyed, since a destructor may be
// the program's, and call CUDA.
struct GraphTable {
  std::map<Graph*, std::shared_ptr<Graph>> graphs;
  std::map<GraphInstance*, std::shared_ptr<GraphInstance>> instances;
  // Once for each reference that the program holds.
  std::multimap<void*, std::shared_ptr<void>> user_objects;
};
using LockedGraphs = accel::internal::LockedGlobal<GraphTable>;

template <typename Table>
typename Table::mapped_type Known(const Table& table,
                                  typename Table::key_type handle) {
  const auto found = table.find(handle);
  Require(found != table.end());
  return found->second;
}

std::shared_ptr<void> TakeUserObject(void* object) {
  auto entry = LockedGraphs()->user_objects.extract(object);
  Require(!entry.empty());
  return std::move(entry.mapped());
}

void Launch(GraphInstance* handle, StreamRef stream) {
  const std::shared_ptr<GraphInstance> instance =
      Known(LockedGraphs()->instances, handle);
  ForbidIfCapturing(stream);
  if (stream.device != instance->graph.device)
    Refuse("launching a graph on another device's stream");
  Streams& streams = TheMachine().streams();
  // One instance never overlaps itself, whichever streams it is launched on.
  if (const LockedGraphs lock; instance->last_launch)
    streams.Wait(stream, *instance->last_launch);
  Replay(instance->graph, stream);
  RecordedEvent end = streams.Record(stream);
  const LockedGraphs lock;
  instance->last_launch = std::move(end);
}

}  // namespace

void AddGraphHandle(const std::shared_ptr<Graph>& graph) {
  LockedGraphs()->graphs[graph.get()] = graph;
}

void RemoveGraphHandle(Graph* graph) {
  const auto removed = LockedGraphs()->graphs.extract(graph);
  Require(!removed.empty());
}

extern "C" {

int cudaGraphDestroy(Graph* graph) {
  return RuntimeCall([&] { RemoveGraphHandle(graph); });
}

int cudaGraphGetNodes(Graph* handle, const GraphNode** nodes, size_t* count) {
  return RuntimeCall([&] {
    const std::shared_ptr<Graph> graph = Known(LockedGraphs()->graphs, handle);
    const size_t room = nodes != nullptr ? Out(count) : 0;
    for (size_t i = 0; i < room; ++i)
      nodes[i] = i < graph->nodes.size() ? graph->nodes[i].get() : nullptr;
    Out(count) = nodes != nullptr ? std::min(room, graph->nodes.size())
                                  : graph->nodes.size();
  });
}

// The flags concern priorities, and kinds of node that cannot be captured here.
int cudaGraphInstantiateWithFlags(GraphInstance** handle, Graph* graph,
                                  uint64_t /*flags*/) {
  return RuntimeCall([&] {
    auto instance = std::make_shared<GraphInstance>(
        GraphInstance{*Known(LockedGraphs()->graphs, graph)});
    Out(handle) = instance.get();
    LockedGraphs()->instances[*handle] = std::move(instance);
  });
}
int cudaGraphInstantiate(GraphInstance** handle, Graph* graph, uint64_t flags) {
  return cudaGraphInstantiateWithFlags(handle, graph, flags);
}

int cudaGraphExecDestroy(GraphInstance* handle) {
  return RuntimeCall([&] {
    const auto removed = LockedGraphs()->instances.extract(handle);
    Require(!removed.empty());
  });
}

int cudaGraphLaunch(GraphInstance* handle, StreamHandle stream) {
  return RuntimeCall([&] { Launch(handle, StreamForWork(stream)); });
}

int cudaUserObjectCreate(void** handle, void* data, void (*destroy)(void*),
                         unsigned references, unsigned /*flags*/) {
  return RuntimeCall([&] {
    Require(handle != nullptr && destroy != nullptr && references > 0);
    const auto object = std::make_shared<std::shared_ptr<void>>(data, destroy);
    *handle = object.get();
    while (references-- > 0)
      LockedGraphs()->user_objects.emplace(*handle, object);
  });
}

int cudaUserObjectRelease(void* object, unsigned count) {
  return RuntimeCall([&] {
    while (count-- > 0) TakeUserObject(object);
  });
}

int cudaGraphRetainUserObject(Graph* handle, void* object, unsigned count,
                              unsigned flags) {
  constexpr unsigned kMove = 1;
  return RuntimeCall([&] {
    const std::shared_ptr<Graph> graph = Known(LockedGraphs()->graphs, handle);
    while (count-- > 0) {
      std::shared_ptr<void> reference =
          flags == kMove ? TakeUserObject(object)
                         : Known(LockedGraphs()->user_objects, object);
      const LockedGraphs lock;
      graph->retained.push_back(std::move(reference));
    }
  });
}

}  // extern "C"

}  // namespace accel::sim::internal::cuda
