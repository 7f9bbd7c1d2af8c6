#include "accel/sim/machine/timeline.h"

#include <algorithm>
#include <utility>

namespace accel::sim::internal {

Timeline::Timeline(int64_t host_call, Trace* trace)
    : host_call_(host_call), trace_(trace) {
  if (trace_ != nullptr) trace_->NameLane(Trace::kHostLane, "host");
}

int Timeline::AddStream(std::string name) {
  const int number = static_cast<int>(streams_.size());
  if (trace_ != nullptr) trace_->NameLane(number, name);
  streams_.emplace_back().name = std::move(name);
  return number;
}

const VectorClock& Timeline::ClockOf(int stream) {
  Stream& state = streams_[stream];
  if (std::exchange(state.host_waits_seen, host_waits_) != host_waits_)
    state.clock.Join(host_clock_);
  return state.clock;
}

int64_t Timeline::Enqueue(int stream, std::string_view name, int64_t duration,
                          bool is_copy) {
  ClockOf(stream);
  Stream& state = streams_[stream];
  const int64_t epoch = state.clock.Tick(stream);
  int64_t& slot = state.recent_ends[epoch % kQueueDepth];
  host_time_ = std::max(host_time_ + host_call_, slot);
  const int64_t start = std::max(state.idle_at, host_time_);
  slot = state.idle_at = start + duration;
  (is_copy ? copying_ : computing_) += duration;
  failed_polls_ = 0;
  if (trace_ != nullptr)
    trace_->Slice(stream, name, is_copy ? "copy" : "compute", start,
                  state.idle_at);
  return epoch;
}

Mark Timeline::Record(int stream) {
  const VectorClock& clock = ClockOf(stream);
  return {stream, clock[stream], clock,
          std::max(streams_[stream].idle_at, host_time_)};
}

void Timeline::Wait(int stream, const Mark& mark) {
  Stream& state = streams_[stream];
  const bool is_news = state.clock[mark.stream] < mark.epoch;
  state.clock.Join(mark.clock);
  state.idle_at = std::max(state.idle_at, mark.time);
  if (trace_ != nullptr && is_news) {
    trace_->Arrow(mark.stream,
                  streams_[mark.stream].recent_ends[mark.epoch % kQueueDepth],
                  stream, std::max(state.idle_at, host_time_));
  }
}

void Timeline::HostWait(const Mark& mark) {
  if (trace_ != nullptr && mark.time > host_time_) {
    trace_->Slice(Trace::kHostLane, "wait for " + name(mark.stream), "wait",
                  host_time_, mark.time);
  }
  host_clock_.Join(mark.clock);
  ++host_waits_;
  host_time_ = std::max(host_time_, mark.time);
}

bool Timeline::Poll(const Mark& mark) {
  if (Passed(mark.time)) {
    HostWait(mark);
    return true;
  }
  // Each failure in a row takes longer, so that a polling loop soon ends.
  host_time_ += std::max<int64_t>(host_call_, 1) * (1 + failed_polls_++ / 8);
  return false;
}

VirtualTimes Timeline::times() const {
  int64_t end = host_time_;
  for (const Stream& stream : streams_) end = std::max(end, stream.idle_at);
  return {absl::Nanoseconds(end), absl::Nanoseconds(copying_),
          absl::Nanoseconds(computing_)};
}

}  // namespace accel::sim::internal
