#include "accel/sim/shims/cuda/graph.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>

#include "accel/sim/shims/cuda/capture.h"
#include "accel/sim/shims/cuda/device.h"
#include "accel/sim/shims/cuda/errors.h"
#include "accel/sim/shims/cuda/replay.h"
#include "accel/sim/shims/cuda/runtime.h"
#include "accel/sim/shims/cuda/stream.h"

namespace accel::sim::internal::cuda {

// What a cudaGraphExec_t points at.
struct GraphInstance {
  const Graph graph;
  std::optional<RecordedEvent> last_launch;
};

namespace {

template <typename Table>
typename Table::mapped_type Known(const Table& table,
                                  typename Table::key_type handle) {
  const auto found = table.find(handle);
  Require(found != table.end());
  return found->second;
}

std::shared_ptr<void> TakeUserObject(void* object) {
  auto entry = TheRuntime().graphs.Lock()->user_objects.extract(object);
  Require(!entry.empty());
  return std::move(entry.mapped());
}

void Launch(GraphInstance* handle, StreamRef stream) {
  const std::shared_ptr<GraphInstance> instance =
      Known(TheRuntime().graphs.Lock()->instances, handle);
  ForbidIfCapturing(stream);
  if (stream.device != instance->graph.device)
    Refuse("launching a graph on another device's stream");
  Streams& streams = TheMachine().streams();
  // One instance never overlaps itself, whichever streams it is launched on.
  if (const auto lock = TheRuntime().graphs.Lock(); instance->last_launch)
    streams.Wait(stream, *instance->last_launch);
  Replay(instance->graph, stream);
  RecordedEvent end = streams.Record(stream);
  const auto lock = TheRuntime().graphs.Lock();
  instance->last_launch = std::move(end);
}

}  // namespace

void AddGraphHandle(const std::shared_ptr<Graph>& graph) {
  TheRuntime().graphs.Lock()->graphs[graph.get()] = graph;
}

void RemoveGraphHandle(Graph* graph) {
  const auto removed = TheRuntime().graphs.Lock()->graphs.extract(graph);
  Require(!removed.empty());
}

extern "C" {

int cudaGraphDestroy(Graph* graph) {
  return RuntimeCall([&] { RemoveGraphHandle(graph); });
}

int cudaGraphGetNodes(Graph* handle, const GraphNode** nodes, size_t* count) {
  return RuntimeCall([&] {
    const std::shared_ptr<Graph> graph =
        Known(TheRuntime().graphs.Lock()->graphs, handle);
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
        GraphInstance{*Known(TheRuntime().graphs.Lock()->graphs, graph)});
    Out(handle) = instance.get();
    TheRuntime().graphs.Lock()->instances[*handle] = std::move(instance);
  });
}
int cudaGraphInstantiate(GraphInstance** handle, Graph* graph, uint64_t flags) {
  return cudaGraphInstantiateWithFlags(handle, graph, flags);
}

int cudaGraphExecDestroy(GraphInstance* handle) {
  return RuntimeCall([&] {
    const auto removed = TheRuntime().graphs.Lock()->instances.extract(handle);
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
      TheRuntime().graphs.Lock()->user_objects.emplace(*handle, object);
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
    const std::shared_ptr<Graph> graph =
        Known(TheRuntime().graphs.Lock()->graphs, handle);
    while (count-- > 0) {
      std::shared_ptr<void> reference =
          flags == kMove
              ? TakeUserObject(object)
              : Known(TheRuntime().graphs.Lock()->user_objects, object);
      const auto lock = TheRuntime().graphs.Lock();
      graph->retained.push_back(std::move(reference));
    }
  });
}

}  // extern "C"

}  // namespace accel::sim::internal::cuda
