#include "accel/sim/shims/cuda/host_tasks.h"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <deque>
#include <map>
#include <mutex>
#include <set>
#include <thread>
#include <utility>

#include "absl/strings/str_cat.h"

#include "accel/sim/shims/cuda/device.h"

namespace accel::sim::internal::cuda {

constinit std::atomic<bool> has_host_tasks = false;

namespace {

using namespace std::chrono_literals;

struct HostTask {
  RemoteOperation operation;
  RecordedEvent end;
  std::function<void()> run;
};

class HostTasks {
 public:
  using Filter = RemoteWork::Filter;

  static HostTasks& Get() {
    static auto* const tasks = new HostTasks;
    return *tasks;
  }

  // A copy opens its host pages as it runs, which could hide the program's race
  // with it. So it waits until it is needed, and a function is needed at once.
  void Add(HostTask task, bool is_needed) {
    const std::lock_guard lock(mutex_);
    has_host_tasks = true;
    const HostTask& added =
        queues_[task.end.timestamp.stream].emplace_back(std::move(task));
    if (is_needed) Need(added);
  }

  bool Any(Filter filter) {
    const std::lock_guard lock(mutex_);
    return std::ranges::any_of(queues_, [&](const auto& queue) {
      return std::ranges::any_of(queue.second, filter, &HostTask::operation);
    });
  }

  // Returns whether they ended in time.
  bool Finish(Filter filter, std::chrono::seconds patience) {
    std::unique_lock lock(mutex_);
    VectorClock last;
    for (const auto& [stream, queue] : queues_) {
      const auto found = std::ranges::find_if(queue.rbegin(), queue.rend(),
                                              filter, &HostTask::operation);
      if (found == queue.rend()) continue;
      Need(*found);
      last.Join(found->end.clock);
    }
    return changed_.wait_for(lock, patience,
                             [&] { return HaveEnded(last, kHost); });
  }

 private:
  HostTasks() {
    // One that is still running as the process ends could find its data gone.
    static const pid_t process = getpid();
    std::atexit([] {
      if (getpid() == process)
        Get().Finish([](const RemoteOperation&) { return true; }, 5s);
    });
  }

  // These two need the lock.
  bool HaveEnded(const VectorClock& before, int except_on) const {
    return std::ranges::none_of(queues_, [&](const auto& queue) {
      return queue.first != except_on &&
             queue.second.front().operation.end.IsBefore(before);
    });
  }

  void Need(const HostTask& task) {
    needed_.Join(task.end.clock);
    for (const auto& [stream, queue] : queues_) {
      if (queue.front().operation.end.IsBefore(needed_) &&
          served_.insert(stream).second)
        std::thread([this, number = stream] { Serve(number); }).detach();
    }
  }

  void Serve(int stream) {
    std::unique_lock lock(mutex_);
    while (queues_.contains(stream) &&
           queues_[stream].front().operation.end.IsBefore(needed_)) {
      HostTask& task = queues_[stream].front();
      changed_.wait(lock, [&] { return HaveEnded(task.end.clock, stream); });
      lock.unlock();
      // Polling leaves a collective's failure for the program's own wait.
      for (RemoteWork* work; (work = remote_work) != nullptr &&
                             work->OldestUnready(Before(task.end));)
        std::this_thread::sleep_for(1ms);
      std::exchange(task.run, nullptr)();
      lock.lock();
      queues_[stream].pop_front();
      if (queues_[stream].empty()) queues_.erase(stream);
      has_host_tasks = !queues_.empty();
      changed_.notify_all();
    }
    served_.erase(stream);
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  // By each stream's number, oldest first. None is empty.
  std::map<int, std::deque<HostTask>> queues_;
  // The streams that have a thread.
  std::set<int> served_;
  // The tasks before this may run.
  VectorClock needed_;
};

}  // namespace

void QueueHostFunction(StreamRef stream, std::function<void()> function) {
  Streams& streams = TheMachine().streams();
  const HostCallback* const queued = streams.SubmitHostFunction(stream);
  HostTasks::Get().Add({{stream.device, queued->end.timestamp},
                        queued->end,
                        [&streams, queued, function = std::move(function)] {
                          streams.CallHostFunction(queued, function);
                        }},
                       /*is_needed=*/true);
}

bool IsBehindHostTask(StreamRef stream) {
  return has_host_tasks &&
         HostTasks::Get().Any(Before(TheMachine().streams().Record(stream)));
}

void QueueCopy(StreamRef stream, AddressRange on_device,
               std::function<void()> move) {
  const RecordedEvent end = TheMachine().streams().Record(stream);
  HostTasks::Get().Add(
      {{stream.device, end.timestamp, on_device}, end, std::move(move)},
      /*is_needed=*/false);
}

void FinishHostTasks(RemoteWork::Filter filter) {
  while (has_host_tasks && !HostTasks::Get().Finish(filter, 1h)) continue;
}

void FinishHostTasksEarly(RemoteWork::Filter filter, const char* use) {
  constexpr std::chrono::seconds kPatience = 120s;
  if (has_host_tasks && !HostTasks::Get().Finish(filter, kPatience))
    TheMachine().Stop(absl::StrCat(
        use, " has waited ", kPatience.count(),
        " s for an earlier host function. Queuing it behind a function that "
        "waits for the same thread is not simulated"));
}

bool AreHostTasksDone(RemoteWork::Filter filter) {
  return !has_host_tasks || HostTasks::Get().Finish(filter, 0s);
}

}  // namespace accel::sim::internal::cuda
