#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <set>

#include "accel/sim/machine/remote_operation.h"

namespace accel::sim::internal {

// A host function of the program's, or a copy that must wait for one.
struct HostTask {
  RemoteOperation operation;
  RecordedEvent end;
  std::function<void()> run;
};

// Each stream's tasks run in order on a thread of their own, since a function
// may wait for the thread that queued it. Thread-safe.
class HostTasks {
 public:
  // Waits for the tasks that have begun.
  ~HostTasks();

  // It takes no lock.
  bool empty() const { return is_empty_; }
  bool Any(RemoteFilter filter);

  // A copy opens its host pages as it runs, which could hide the program's race
  // with it. So it waits until it is needed, and a function is needed at once.
  void Add(HostTask task, bool is_needed);
  // Sets those tasks going, and returns whether they ended in time.
  bool Finish(RemoteFilter filter, std::chrono::seconds timeout);

 private:
  // These two need the lock.
  bool HaveEnded(const VectorClock& before, int except_on) const;
  void Need(const HostTask& task);
  void Serve(int stream);

  std::atomic<bool> is_empty_ = true;
  std::mutex mutex_;
  std::condition_variable changed_;
  // By each stream's number, oldest first. None is empty.
  std::map<int, std::deque<HostTask>> queues_;
  // The streams that have a thread.
  std::set<int> served_;
  // The tasks before this may run.
  VectorClock needed_;
};

}  // namespace accel::sim::internal
