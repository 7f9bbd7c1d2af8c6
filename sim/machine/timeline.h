#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <string>
#include <string_view>

#include "accel/sim/check/vector_clock.h"
#include "accel/sim/machine/options.h"
#include "accel/sim/machine/trace.h"

namespace accel::sim::internal {

// A point in a stream's work: what an event holds.
struct Mark {
  int stream = 0;
  // The last operation before it.
  int64_t epoch = 0;
  VectorClock clock;
  int64_t time = 0;
};

// The order of work, and its virtual time in nanoseconds. Order comes from
// waits alone: that time has passed tells the host nothing until it asks.
//
// All threads share one host clock, since their own synchronisation is unseen.
class Timeline {
 public:
  // `trace` may be null.
  Timeline(int64_t host_call, Trace* trace);

  // Streams are numbered from 0.
  int AddStream(std::string name);
  const std::string& name(int stream) const { return streams_[stream].name; }

  // Queues an operation, and returns its epoch.
  int64_t Enqueue(int stream, std::string_view name, int64_t duration,
                  bool is_copy);
  Mark Record(int stream);
  void Wait(int stream, const Mark& mark);

  void HostWait(const Mark& mark);
  // A true answer orders as HostWait does. A false one moves time on.
  bool Poll(const Mark& mark);
  // The same answer, without the host learning it.
  bool Passed(int64_t time) const { return time <= host_time_; }

  // What the stream's next operation will come after.
  const VectorClock& ClockOf(int stream);
  const VectorClock& host_clock() const { return host_clock_; }
  int64_t host_time() const { return host_time_; }
  int64_t idle_time(int stream) const { return streams_[stream].idle_at; }
  VirtualTimes times() const;

 private:
  // As on hardware, the host can get only so far ahead.
  static constexpr int kQueueDepth = 1024;

  struct Stream {
    std::string name;
    VectorClock clock;
    int64_t host_waits_seen = 0;
    int64_t idle_at = 0;
    std::array<int64_t, kQueueDepth> recent_ends{};
  };

  const int64_t host_call_;
  Trace* const trace_;
  std::deque<Stream> streams_;
  VectorClock host_clock_;
  int64_t host_waits_ = 0;
  int64_t host_time_ = 0;
  int64_t failed_polls_ = 0;
  int64_t copying_ = 0;
  int64_t computing_ = 0;
};

}  // namespace accel::sim::internal
