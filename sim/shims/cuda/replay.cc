#include "accel/sim/shims/cuda/replay.h"

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <map>
#include <utility>
#include <vector>

#include "accel/base/guarded.h"
#include "accel/sim/report/stack.h"
#include "accel/sim/report/wording.h"
#include "accel/sim/shims/cuda/device.h"
#include "accel/sim/shims/cuda/errors.h"
#include "accel/sim/shims/cuda/runtime.h"

namespace accel::sim::internal::cuda {
namespace {

class ReplayStack final : public Stack {
 public:
  ReplayStack(const Stack* captured, const Stack* replayed)
      : captured_(captured), replayed_(replayed) {}

  bool is_python() const override { return captured_->is_python(); }
  std::pair<const Stack*, const Stack*> replay() const override {
    return {captured_, replayed_};
  }

 private:
  std::vector<Frame> Resolve() const override {
    std::vector<Frame> both = captured_->frames();
    std::ranges::copy(replayed_->frames(), std::back_inserter(both));
    return both;
  }

  const Stack* const captured_;
  const Stack* const replayed_;
};

const Stack* StackOfReplay(const Stack* captured, const Stack* replayed) {
  using Stacks = std::map<std::pair<const Stack*, const Stack*>, ReplayStack>;
  return &accel::internal::LockedGlobal<Stacks>()
              ->try_emplace({captured, replayed}, captured, replayed)
              .first->second;
}

// Launches on one stream take turns, so their graphs can share these.
StreamRef StreamOfBranch(StreamRef launcher, int branch) {
  if (branch == 0) return launcher;
  const auto table = TheRuntime().graphs.Lock();
  auto& ids = table->branch_ids;
  return {launcher.device,
          ids.try_emplace({launcher.device, launcher.id, branch},
                          -std::ssize(ids) - 1)
              .first->second};
}

void CheckMemoryOf(const GraphNode& node, StreamRef stream) {
  for (const auto& [captured, fate] : node.uses) {
    const MemoryFate now = TheMachine().addresses().Read(*fate);
    if (!now.is_released && !now.successor) continue;
    Access access = captured;
    access.stack = CallSite::Current();
    TheMachine().Report(
        UnresolvedHazard::StaleGraph(access, stream.Name(), now.successor));
    Require(!now.is_released, kIllegalAddress);
  }
}

}  // namespace

void ReportStalePinned(Access use, StreamRef stream, bool is_released) {
  use.stack = CallSite::Current();
  TheMachine().Report(
      UnresolvedHazard::StalePinnedGraph(use, stream.Name(), is_released));
  Require(!is_released, kIllegalAddress);
}

void Replay(const Graph& graph, StreamRef launcher) {
  Streams& streams = TheMachine().streams();
  const Stack* const replayed = TheMachine().CaptureStack();
  struct Branch {
    StreamRef stream;
    // One after each of its nodes so far.
    std::vector<RecordedEvent> events;
  };
  std::vector<Branch> branches;
  for (int i = 0; i < graph.branches; ++i) {
    branches.push_back({StreamOfBranch(launcher, i)});
    if (i > 0) streams.Wait(branches[i].stream, streams.Record(launcher));
  }
  for (const auto& node : graph.nodes) {
    auto& [stream, events] = branches[node->branch];
    for (int i = 0; i < graph.branches; ++i) {
      if (i != node->branch && node->after[i] > 0)
        streams.Wait(stream, branches[i].events[node->after[i] - 1]);
    }
    const CallSite site(StackOfReplay(node->stack, replayed));
    CheckMemoryOf(*node, stream);
    node->run(stream);
    if (graph.branches > 1) events.push_back(streams.Record(stream));
  }
  for (int i = 1; i < graph.branches; ++i)
    streams.Wait(launcher, streams.Record(branches[i].stream));
}

}  // namespace accel::sim::internal::cuda
