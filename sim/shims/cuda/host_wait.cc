#include "accel/sim/shims/cuda/host_wait.h"

#include <optional>

#include "accel/sim/shims/cuda/address_space.h"
#include "accel/sim/shims/cuda/capture.h"
#include "accel/sim/shims/cuda/device.h"
#include "accel/sim/shims/cuda/host_tasks.h"
#include "accel/sim/shims/cuda/remote_work.h"

namespace accel::sim::internal::cuda {
namespace {

void FinishCollectives(RemoteWork::Filter filter) {
  if (RemoteWork* const work = remote_work) work->Finish(filter);
}

}  // namespace

constinit std::atomic<RemoteWork*> remote_work = nullptr;

void WaitOnHost(const RecordedEvent& event) {
  FinishCollectives(Before(event));
  FinishHostTasks(Before(event));
  TheMachine().streams().Synchronize(event);
}

void WaitOnHost(StreamRef stream) {
  ForbidIfCapturing(stream);
  ForbidUnsafeCall();
  WaitOnHost(TheMachine().streams().Record(stream));
}

void WaitOnHost(SimDevice& device) {
  // Its work may wait for another device's.
  if (!IsAllReallyDone()) {
    const RecordedEvent end = TheMachine().streams().Record(device);
    FinishCollectives(Before(end));
    FinishHostTasks(Before(end));
  }
  TheMachine().streams().Synchronize(device);
}

bool IsAllReallyDone() { return remote_work == nullptr && !has_host_tasks; }

bool IsReallyDone(const RecordedEvent& event) {
  RemoteWork* const work = remote_work;
  return (work == nullptr || !work->OldestUnready(Before(event))) &&
         AreHostTasksDone(Before(event));
}

void ReallyFinish(const RecordedEvent& event) {
  FinishCollectives(Before(event));
  FinishHostTasksEarly(Before(event), "an event that is shared with a process");
}

void FinishUsesOf(AddressRange range) {
  FinishCollectives(Using(range));
  if (!has_host_tasks) return;
  // Any function may use managed memory.
  const std::optional<DeviceMemory> memory =
      FindDeviceMemory(reinterpret_cast<void*>(range.begin));
  const bool is_managed =
      memory && memory->segment.origin == Segment::Origin::kManaged;
  FinishHostTasksEarly(
      [&](const RemoteOperation& task) {
        return is_managed || Using(range)(task);
      },
      is_managed ? "work on managed memory" : "work on a copy's memory");
}

bool QueryOnHost(const RecordedEvent& event) {
  return IsReallyDone(event) && TheMachine().streams().Query(event);
}

}  // namespace accel::sim::internal::cuda
