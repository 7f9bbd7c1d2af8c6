#include "accel/sim/shims/nccl/group.h"

#include <algorithm>
#include <iterator>
#include <utility>
#include <vector>

#include "accel/base/thread_local.h"
#include "accel/sim/collectives/pending_exchanges.h"
#include "accel/sim/machine/machine_state.h"
#include "accel/sim/machine/remote_operation.h"
#include "accel/sim/shims/cuda/capture.h"
#include "accel/sim/shims/cuda/errors.h"
#include "accel/sim/shims/cuda/process_groups.h"
#include "accel/sim/shims/nccl/results.h"

namespace accel::sim::internal::collectives::nccl {
namespace {

struct Group {
  int depth = 0;
  std::vector<Request> requests;
  std::vector<std::function<void()>> endings;
};

Group& ThreadsGroup() { return accel::internal::ThreadLocal<Group>(); }

// A replay waits for the other ranks at once. It could not tell later who needs
// the result, since a graph goes on using blocks that were freed.
void Capture(const std::vector<Request>& requests) {
  std::vector<Access> accesses;
  for (const Request& request : requests) {
    if (request.stream != requests[0].stream)
      cuda::Refuse("capturing a group of NCCL's calls on several streams");
    const std::vector<Address>& processes = request.member->processes;
    if (std::ranges::count(processes, processes[request.member->rank]) > 1)
      cuda::Refuse("capturing NCCL's calls with several ranks in one process");
    std::ranges::copy(request.accesses, std::back_inserter(accesses));
  }
  cuda::AddNode(requests[0].stream, requests[0].name, accesses,
                [requests](StreamRef stream) {
                  std::vector<Request> replayed = requests;
                  for (Request& request : replayed) {
                    request.stream = stream;
                    request.stack = CallSite::Current();
                  }
                  Launch(replayed);
                  const RecordedEvent end =
                      replayed.back().member->last_work[stream.id];
                  PendingExchanges::Get().Finish(Before(end));
                });
}

void EndGroup() {
  if (ThreadsGroup().depth == 0)
    throw Failure(kInvalidUsage, "ncclGroupEnd has no ncclGroupStart");
  if (--ThreadsGroup().depth > 0) return;
  const Group group = std::exchange(ThreadsGroup(), {});
  if (std::ranges::any_of(group.requests, cuda::IsCapturing,
                          &Request::stream)) {
    Capture(group.requests);
  } else if (!group.requests.empty()) {
    Launch(group.requests);
    for (const Request& request : group.requests)
      cuda::NoteCollective(request.stream, request.member.get());
  }
  for (const std::function<void()>& finish : group.endings) finish();
}

}  // namespace

void InOneGroup(absl::FunctionRef<void()> calls) {
  ++ThreadsGroup().depth;
  try {
    calls();
  } catch (...) {
    if (--ThreadsGroup().depth == 0) ThreadsGroup() = {};
    throw;
  }
  EndGroup();
}

void Enqueue(Request request) {
  InOneGroup([&] { ThreadsGroup().requests.push_back(std::move(request)); });
}

void AtEndOfGroup(std::function<void()> finish) {
  InOneGroup([&] { ThreadsGroup().endings.push_back(std::move(finish)); });
}

extern "C" {

Result ncclGroupStart() {
  ++ThreadsGroup().depth;
  return kSuccess;
}

Result ncclGroupEnd() { return Call(EndGroup); }

}  // extern "C"

}  // namespace accel::sim::internal::collectives::nccl
