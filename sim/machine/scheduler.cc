#include "accel/sim/machine/scheduler.h"

#include <algorithm>

namespace accel::sim::internal {
namespace {

// Work is done when it has been asked after this often, unless it is behind a
// sleep: tests put one before work that they want to see unfinished.
constexpr int kLastPollOfWork = 8;
// This ends a loop that waits out a sleep, or that adds work as it polls.
constexpr size_t kLastPollOfStream = 64;

}  // namespace

bool Scheduler::Query(const RecordedEvent& event) {
  const VectorClock& host = checker_.host_clock();
  for (int stream = 0; stream < std::ssize(streams_); ++stream) {
    if (event.clock[stream] <= host[stream]) continue;
    Stream& unfinished = streams_[stream];
    if (std::exchange(unfinished.polled_from, host[stream]) != host[stream])
      unfinished.polls.clear();
    unfinished.polls.push_back(event.clock[stream]);
    if (unfinished.polls.size() >= kLastPollOfStream ||
        (std::ranges::count(unfinished.polls, event.clock[stream]) >=
             kLastPollOfWork &&
         !IsBehindSleep(event)))
      break;
    timeline_.SpendHostCall();
    return false;
  }
  WaitOnHost(event);
  return true;
}

void Scheduler::NoteSleep(int stream) {
  std::deque<int64_t>& sleeps = streams_[stream].sleeps;
  while (!sleeps.empty() && sleeps.front() <= checker_.host_clock()[stream])
    sleeps.pop_front();
  sleeps.push_back(timeline_.EndOf(stream).operations);
}

bool Scheduler::IsBehindSleep(const RecordedEvent& event) {
  for (int stream = 0; stream < std::ssize(streams_); ++stream) {
    std::deque<int64_t>& sleeps = streams_[stream].sleeps;
    while (!sleeps.empty() && sleeps.front() <= checker_.host_clock()[stream])
      sleeps.pop_front();
    if (!sleeps.empty() && sleeps.front() <= event.clock[stream]) return true;
  }
  return false;
}

}  // namespace accel::sim::internal
