#pragma once

#include <cstdint>
#include <string>
#include <utility>

#include "accel/sim/check/checker.h"
#include "accel/sim/check/vector_clock.h"
#include "accel/sim/machine/timeline.h"
#include "accel/sim/machine/trace.h"

namespace accel::sim::internal {

// What an event holds once it has been recorded.
struct RecordedEvent {
  VectorClock clock;
  Timestamp timestamp;
};

// Every wait has two effects. It orders work, which the checker tracks, and it
// takes virtual time, which the timeline tracks. This keeps the two in step.
class Scheduler {
 public:
  // `trace` may be null.
  Scheduler(int64_t host_call, Trace* trace) : timeline_(host_call, trace) {}

  // Returns the stream's number, which is the same in both.
  int AddStream(std::string name) {
    checker_.AddStream();
    return timeline_.AddStream(std::move(name));
  }

  RecordedEvent Record(int stream) {
    return {checker_.Release(stream), timeline_.EndOf(stream)};
  }

  void Wait(int stream, const RecordedEvent& event) {
    const Timestamp& awaited = event.timestamp;
    timeline_.Delay(stream, awaited);
    if (checker_.Release(stream)[awaited.stream] < awaited.operations)
      timeline_.DrawWait(stream, awaited);
    checker_.Acquire(stream, event.clock);
  }

  void WaitOnHost(const RecordedEvent& event) {
    timeline_.BlockHost(event.timestamp);
    checker_.AcquireOnHost(event.clock);
  }

  // A true answer orders the host as a wait would. A false one moves time on.
  bool Query(const RecordedEvent& event) {
    const bool done = timeline_.HasPassed(event.timestamp.time);
    done ? WaitOnHost(event) : timeline_.SpendFailedPoll();
    return done;
  }

  Checker& checker() { return checker_; }
  Timeline& timeline() { return timeline_; }

 private:
  Checker checker_;
  Timeline timeline_;
};

}  // namespace accel::sim::internal
