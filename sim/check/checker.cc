#include "accel/sim/check/checker.h"

#include <algorithm>
#include <utility>

namespace accel::sim::internal {

int Checker::AddStream() {
  streams_.emplace_back();
  return static_cast<int>(streams_.size()) - 1;
}

VectorClock& Checker::ClockOf(int stream) {
  Stream& state = streams_[stream];
  if (std::exchange(state.host_acquires, host_acquires_) != host_acquires_)
    state.clock.Join(host_clock_);
  return state.clock;
}

std::vector<Race> Checker::Check(int stream, absl::Span<Access> accesses) {
  VectorClock& clock = ClockOf(stream);
  const int64_t epoch = clock.Tick(stream);
  std::vector<Race> races;
  for (Access& access : accesses) {
    access.stream = stream;
    access.epoch = epoch;
    shadow_.Add(access, clock, host_clock_, [&](const Access& earlier) {
      // An in-place operator names one tensor twice, but has only one race.
      const bool is_known = std::ranges::any_of(races, [&](const Race& race) {
        return race.first.stream == earlier.stream &&
               race.first.epoch == earlier.epoch;
      });
      if (!is_known) races.push_back({earlier, access});
    });
  }
  return races;
}

std::vector<Race> Checker::CheckOnHost(const Access& access,
                                       const VectorClock& clock) {
  std::vector<Race> races;
  shadow_.VisitConflicts(access, clock, [&](const Access& earlier) {
    races.push_back({earlier, access});
  });
  return races;
}

const VectorClock& Checker::Release(int stream) { return ClockOf(stream); }

void Checker::Acquire(int stream, const VectorClock& released) {
  streams_[stream].clock.Join(released);
}

void Checker::AcquireOnHost(const VectorClock& released) {
  host_clock_.Join(released);
  ++host_acquires_;
}

void Checker::AcquireForRange(int64_t begin, int64_t end,
                              const VectorClock& released) {
  shadow_.EraseIf(begin, end, [&released](const Access& access) {
    return access.HappensBefore(released);
  });
}

void Checker::Forget(int64_t begin, int64_t end) {
  shadow_.EraseIf(begin, end, [](const Access&) { return true; });
}

}  // namespace accel::sim::internal
