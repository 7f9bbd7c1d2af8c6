// A happens-before race detector for streams, built on vector clocks.
//
// Each stream has a clock, and so has the host. Recording an event is a
// release: it takes a copy of the stream's clock. Waiting for the event is an
// acquire: it joins that copy into the waiter's clock. An access is stamped
// with its stream and epoch, and happens before a later one if the later one's
// clock has reached that epoch. Two conflicting accesses that are not ordered
// this way are a race.
//
// docs/checker.md has the whole algorithm, and what it can miss.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <vector>

#include "absl/types/span.h"

#include "accel/sim/check/access.h"
#include "accel/sim/check/shadow_memory.h"
#include "accel/sim/check/vector_clock.h"

namespace accel::sim::internal {

// Not thread-safe.
class Checker {
 public:
  // Returns the new stream's number. Streams are numbered from 0.
  int AddStream();

  // Checks the stream's next operation, which makes `accesses`. It sets their
  // stream and epoch. An earlier operation appears in at most one of the races.
  std::vector<Race> Check(int stream, absl::Span<Access> accesses);
  // The same for an access that the host makes after `clock`. It is not stored.
  std::vector<Race> CheckOnHost(const Access& access, const VectorClock& clock);
  // As in ShadowMemory.
  void TellPlacesApart() { shadow_.TellPlacesApart(); }

  // Everything that happens before the stream's next operation. The reference
  // is to the live clock, so an event keeps a copy.
  const VectorClock& Release(int stream);
  // Orders the stream's later operations after `released`.
  void Acquire(int stream, const VectorClock& released);
  // Orders the host after `released`, and with it all operations that are
  // issued from now on. Every thread of the program shares the one host clock.
  void AcquireOnHost(const VectorClock& released);
  const VectorClock& host_clock() const { return host_clock_; }

  // Orders later accesses to [begin, end), and to no other memory, after
  // `released`.
  void AcquireForRange(int64_t begin, int64_t end, const VectorClock& released);
  // Forgets [begin, end), which has been unmapped.
  void Forget(int64_t begin, int64_t end);

  size_t stored_accesses() const { return shadow_.size(); }

 private:
  struct Stream {
    VectorClock clock;
    // The host's clock is joined in lazily, when this count is out of date.
    int64_t host_acquires = 0;
  };

  VectorClock& ClockOf(int stream);

  std::deque<Stream> streams_;
  VectorClock host_clock_;
  int64_t host_acquires_ = 0;
  ShadowMemory shadow_;
};

}  // namespace accel::sim::internal
