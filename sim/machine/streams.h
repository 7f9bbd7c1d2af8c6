#pragma once

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"

#include "accel/sim/machine/driver.h"
#include "accel/sim/machine/machine_state.h"
#include "accel/sim/machine/operation.h"
#include "accel/sim/machine/options.h"
#include "accel/sim/machine/scheduler.h"

namespace accel::sim::internal {

// A machine's streams and events. Thread-safe. No call really blocks: a wait
// only orders work and moves virtual time on.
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

  // Queues a function for the host. The result must be given to the second,
  // once, on any thread, when the stream's earlier work has really been done.
  const HostCallback* SubmitHostFunction(StreamRef stream);
  void CallHostFunction(const HostCallback* function,
                        absl::FunctionRef<void()> call);

  // These make the host wait.
  void Synchronize(const RecordedEvent& event);
  void Synchronize(StreamRef stream);
  void Synchronize(SimDevice& device);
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
