#include "accel/sim/machine/host_tasks.h"

#include <algorithm>
#include <thread>
#include <utility>

namespace accel::sim::internal {

HostTasks::~HostTasks() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [this] { return served_.empty(); });
}

bool HostTasks::Any(RemoteFilter filter) {
  const std::lock_guard lock(mutex_);
  return std::ranges::any_of(queues_, [&](const auto& queue) {
    return std::ranges::any_of(queue.second, filter, &HostTask::operation);
  });
}

void HostTasks::Add(HostTask task, bool is_needed) {
  const std::lock_guard lock(mutex_);
  is_empty_ = false;
  const HostTask& added =
      queues_[task.end.timestamp.stream].emplace_back(std::move(task));
  if (is_needed) Need(added);
}

bool HostTasks::Finish(RemoteFilter filter, std::chrono::seconds timeout) {
  if (empty()) return true;
  std::unique_lock lock(mutex_);
  VectorClock last;
  for (const auto& [stream, queue] : queues_) {
    const auto found = std::ranges::find_if(queue.rbegin(), queue.rend(),
                                            filter, &HostTask::operation);
    if (found == queue.rend()) continue;
    Need(*found);
    last.Join(found->end.clock);
  }
  return changed_.wait_for(lock, timeout,
                           [&] { return HaveEnded(last, kHost); });
}

bool HostTasks::HaveEnded(const VectorClock& before, int except_on) const {
  return std::ranges::none_of(queues_, [&](const auto& queue) {
    return queue.first != except_on &&
           queue.second.front().operation.end.IsBefore(before);
  });
}

void HostTasks::Need(const HostTask& task) {
  needed_.Join(task.end.clock);
  for (const auto& [stream, queue] : queues_) {
    if (queue.front().operation.end.IsBefore(needed_) &&
        served_.insert(stream).second)
      std::thread([this, number = stream] { Serve(number); }).detach();
  }
}

void HostTasks::Serve(int stream) {
  std::unique_lock lock(mutex_);
  while (queues_.contains(stream) &&
         queues_[stream].front().operation.end.IsBefore(needed_)) {
    HostTask& task = queues_[stream].front();
    changed_.wait(lock, [&] { return HaveEnded(task.end.clock, stream); });
    lock.unlock();
    std::exchange(task.run, nullptr)();
    lock.lock();
    queues_[stream].pop_front();
    if (queues_[stream].empty()) queues_.erase(stream);
    is_empty_ = queues_.empty();
    changed_.notify_all();
  }
  served_.erase(stream);
  changed_.notify_all();
}

}  // namespace accel::sim::internal
