#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

#include "absl/status/statusor.h"

#include "accel/sim/machine/driver.h"
#include "accel/sim/machine/machine_state.h"
#include "accel/sim/machine/operation.h"
#include "accel/sim/machine/options.h"
#include "accel/sim/machine/scheduler.h"

namespace accel::sim::internal {

// A machine's streams and events. Thread-safe. A wait orders work and moves
// virtual time on. It really blocks only for RemoteWork.
class Streams {
 public:
  explicit Streams(MachineState& state) : state_(state) {}

  // The id of the next stream in that priority's pool.
  absl::StatusOr<int64_t> New(SimDevice& device, int priority);

  // Queues an operation, and reports its hazards.
  void Submit(StreamRef stream, const Operation& operation);

  RecordedEvent Record(StreamRef stream);
  // After all the work that the device has, on any stream.
  RecordedEvent Record(SimDevice& device);
  // Makes the stream's later work wait for the event.
  void Wait(StreamRef stream, const RecordedEvent& event);

  // Makes all the device's later work wait, on any stream.
  void Wait(SimDevice& device, const RecordedEvent& event);

  void QueueHostFunction(StreamRef stream, std::function<void()> function);
  // Whether a copy that was queued now would have to wait for a host task.
  bool IsBehindHostTask(StreamRef stream);
  // For such a copy, once it has been submitted. `move` uses that device
  // memory, and is called only when something needs it.
  void QueueCopy(StreamRef stream, AddressRange on_device,
                 std::function<void()> move);
  // As in RemoteWork, for those before the stream's next work.
  void FinishHostTasksEarly(StreamRef stream, std::string_view use);

  // These make the host wait.
  void Synchronize(const RecordedEvent& event);
  void Synchronize(StreamRef stream);
  void Synchronize(SimDevice& device);
  // These two do the same, with no regard to remote work.
  void OrderHostAfter(const RecordedEvent& event);
  void OrderHostAfter(SimDevice& device);
  // A true answer orders the host as Synchronize does.
  bool Query(const RecordedEvent& event);

  // Whether the host has waited for the last operation before the event.
  bool HasWaitedFor(const RecordedEvent& event);
  // The same, and for all else that comes before the event.
  bool HasWaitedForAll(const RecordedEvent& event);
  // As in Scheduler. Asking orders nothing.
  bool IsBehindSleep(const RecordedEvent& event);

  VirtualTimes times();
  VirtualTimes times(StreamRef stream);

 private:
  MachineState& state_;
};

}  // namespace accel::sim::internal
