// Streams and events for a back end that has one queue, or none.
#pragma once

#include <functional>
#include <memory>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

#include "accel/memory/fence.h"
#include "accel/stream/stream_backend.h"

namespace accel {

// A device's only queue. Implementations are thread-safe and never throw.
class SingleQueue {
 public:
  virtual ~SingleQueue() = default;

  // Blocks until the queue is empty.
  virtual absl::Status Drain(int index) = 0;
  // A fence behind the work now on the queue. Only its Query() is used.
  virtual absl::StatusOr<std::unique_ptr<Fence>> Mark(int index) = 0;
};

// The time since some fixed moment.
using MonotonicClock = std::function<absl::Duration()>;

// Every stream is a name for the one queue, so waits between streams hold
// already. Synchronizing drains the queue, a query is true only once earlier
// work is done, and a timed event drains the queue and then reads `clock`.
//
// Pass a null `queue` where work is done before its call returns, as on the
// CPU. With no `clock`, the system's steady clock is used.
std::unique_ptr<StreamBackend> EmulateStreams(
    std::shared_ptr<SingleQueue> queue, MonotonicClock clock = nullptr);

}  // namespace accel
