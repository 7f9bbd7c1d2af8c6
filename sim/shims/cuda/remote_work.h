// Other work is really done when it is queued. A collective is not: it needs
// other processes, and waiting for them at once could deadlock a correct
// program. So it is finished when the host waits for it, or needs its result.
#pragma once

#include <atomic>
#include <chrono>
#include <optional>

#include "absl/functional/function_ref.h"

#include "accel/sim/host/pages.h"
#include "accel/sim/machine/driver.h"
#include "accel/sim/machine/scheduler.h"
#include "accel/sim/machine/timeline.h"

namespace accel::sim::internal::cuda {

struct RemoteOperation {
  SimDevice* device = nullptr;
  // Just after it on its stream.
  Timestamp end;
  // The device memory that it will write.
  AddressRange target;
  // Null for a task of the host's.
  const void* communicator = nullptr;
};

// These two make filters.
inline auto Before(const RecordedEvent& event) {
  return [&event](const RemoteOperation& operation) {
    return operation.end.IsBefore(event.clock);
  };
}
inline auto Using(AddressRange range) {
  return [range](const RemoteOperation& operation) {
    return operation.target.begin < range.end &&
           range.begin < operation.target.end;
  };
}

class RemoteWork {
 public:
  using Filter = absl::FunctionRef<bool(const RemoteOperation&)>;

  // Blocks until those operations have written their results. It throws a
  // Failure for one that never will.
  virtual void Finish(Filter filter) = 0;
  // When the oldest of those that Finish would block for was queued.
  virtual std::optional<std::chrono::steady_clock::time_point> OldestUnready(
      Filter filter) = 0;

 protected:
  ~RemoteWork() = default;
};

// Null while no operation is unfinished. It is not inline, or a front end's
// library would have a copy of its own.
extern std::atomic<RemoteWork*> remote_work;

}  // namespace accel::sim::internal::cuda
