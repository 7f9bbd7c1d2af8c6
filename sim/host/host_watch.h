#pragma once

#include <cstdint>
#include <vector>

#include "absl/functional/function_ref.h"

#include "accel/sim/check/access.h"
#include "accel/sim/check/vector_clock.h"
#include "accel/sim/host/host_buffer.h"
#include "accel/sim/host/host_touch.h"
#include "accel/sim/host/in_flight_copies.h"
#include "accel/sim/host/page_guard.h"

namespace accel::sim::internal {

// Who touches host memory: the program, or a function that a stream calls.
struct Toucher {
  // What it comes after.
  const VectorClock& clock;
  // These two are for a function.
  int stream = kHost;
  int64_t copies_before = 0;
};

// Finds the host's races with copies in flight, by keeping the pages under
// those copies guarded. Any touch is then seen, whether an operator or a raw
// pointer makes it. Memory that cannot be guarded is compared with a snapshot
// when its copy ends. Not thread-safe.
class HostWatch {
 public:
  // `clock` is that of the copy's stream. A host function has yet to be
  // compared with the first `copies_needed` copies.
  std::vector<Race> AddCopy(HostCopy copy, const VectorClock& clock,
                            int64_t copies_needed = 0);
  // Compares and drops the snapshots of the copies before `clock`, whose bytes
  // may rightly change from now on.
  std::vector<Race> SettleSnapshots(const VectorClock& clock);

  // Stops watching the copies that happen before `host_clock`, or all of them.
  std::vector<Race> RetireFinished(const VectorClock& host_clock);
  std::vector<Race> RetireAll();
  // An allocator has waited for `clock`. That ends only the copies whose
  // buffers it has been given back.
  void AllowReuseAfter(const VectorClock& clock) {
    seen_by_allocator_.Join(clock);
  }

  // The program frees a buffer.
  std::vector<Race> Free(const void* buffer_base, const Stack* stack,
                         const Toucher& toucher);
  // Stops watching the buffer's copies, with no verdict.
  void Forget(const void* buffer_base);

  // An allowed touch's page is opened, and the caller removes that claim.
  TouchVerdict Judge(const HostTouch& touch, const Toucher& toucher);
  std::vector<Race> RacesOf(const HostTouch& touch, const Stack* stack,
                            const Toucher& toucher);
  // Stops watching the copies of those races that `is_over` holds for, so that
  // one mistake is reported once. The rest go on being watched.
  void Retire(const HostTouch& touch, const Stack* stack,
              const Toucher& toucher,
              absl::FunctionRef<bool(const Race&)> is_over);
  // Lets a touch through to bytes in flight. The result is as Judge's.
  TouchVerdict Excuse(const HostTouch& touch);
  // Guards the pages that were left open for excused touches.
  void CloseOpenPages();

  // From now on, a copy stands only for those that the same line made.
  void TellPlacesApart() { tells_places_apart_ = true; }

  PageGuard& pages() { return pages_; }
  bool IsWatching(const void* buffer_base) const {
    return copies_.AnyIn(buffer_base);
  }
  int64_t copies_queued() const { return copies_queued_; }
  bool empty() const { return copies_.empty(); }

 private:
  using Id = InFlightCopies::Id;

  void Guard(HostCopy& copy);
  HostCopy Remove(Id id);
  std::vector<Race> Retire(const std::vector<Id>& ids);
  void CompareSnapshot(const HostCopy& copy, std::vector<Race>& races);
  bool IsReusable(const HostCopy& copy) const;
  std::vector<Id> InConflictWith(const Access& access);
  std::vector<Id> RacingWith(const Access& access, const Toucher& toucher);

  InFlightCopies copies_;
  PageGuard pages_;
  VectorClock seen_by_allocator_;
  int64_t copies_queued_ = 0;
  bool has_open_pages_ = false;
  bool has_warned_ = false;
  bool tells_places_apart_ = false;
};

}  // namespace accel::sim::internal
