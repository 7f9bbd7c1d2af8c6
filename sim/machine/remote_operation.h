#pragma once

#include "absl/functional/function_ref.h"

#include "accel/sim/host/pages.h"
#include "accel/sim/machine/driver.h"
#include "accel/sim/machine/scheduler.h"
#include "accel/sim/machine/timeline.h"

namespace accel::sim::internal {

// Work that was queued, and is not really done yet. See remote_work.h.
struct RemoteOperation {
  SimDevice* device = nullptr;
  // Just after it on its stream.
  Timestamp end;
  // The device memory that it will write.
  AddressRange target;
  // Null for a task of the host's.
  const void* communicator = nullptr;
};

using RemoteFilter = absl::FunctionRef<bool(const RemoteOperation&)>;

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

}  // namespace accel::sim::internal
