#include "accel/base/fork_safe_mutex.h"

#include <pthread.h>

#include <chrono>
#include <set>
#include <thread>
#include <utility>
#include <vector>

namespace accel::internal {

// The mutexes have no common order, so a fork takes all of them or none, and
// tries again.
class ForkSafeMutex::All {
 public:
  // Never destroyed: mutexes are used while the process exits.
  static All& Get() {
    static All* const instance = [] {
      pthread_atfork([] { Get().BeforeFork(); }, [] { Get().AfterFork(); },
                     [] { Get().AfterFork(); });
      return new All;
    }();
    return *instance;
  }

  std::mutex mutex;
  std::set<std::mutex*> members;
  std::vector<std::pair<std::function<void()>, std::function<void()>>> others;

 private:
  void BeforeFork() {
    // A holder may be stuck in a driver, and most children only call exec.
    const auto deadline =
        std::chrono::steady_clock::now() + std::chrono::seconds(5);
    // Some drivers start a helper program from within a call of ours.
    const bool can_wait = held_by_this_thread == 0;
    mutex.lock();
    while (can_wait && !TryToHoldAll() &&
           std::chrono::steady_clock::now() < deadline) {
      forking = true;
      mutex.unlock();
      std::this_thread::sleep_for(std::chrono::microseconds(50));
      mutex.lock();
    }
    forking = false;
    for (const auto& [lock, unlock] : others) lock();
  }

  void AfterFork() {
    for (const auto& [lock, unlock] : others) unlock();
    LetGo();
    mutex.unlock();
  }

  bool TryToHoldAll() {
    for (std::mutex* member : members) {
      if (!member->try_lock()) {
        LetGo();
        return false;
      }
      held_.push_back(member);
    }
    return true;
  }

  void LetGo() {
    for (std::mutex* member : held_) member->unlock();
    held_.clear();
  }

  std::vector<std::mutex*> held_;
};

ForkSafeMutex::ForkSafeMutex() {
  const std::lock_guard lock(All::Get().mutex);
  All::Get().members.insert(&mutex_);
}

ForkSafeMutex::~ForkSafeMutex() {
  const std::lock_guard lock(All::Get().mutex);
  All::Get().members.erase(&mutex_);
}

void ForkSafeMutex::AlsoHoldAcrossForks(std::function<void()> lock,
                                        std::function<void()> unlock) {
  const std::lock_guard guard(All::Get().mutex);
  All::Get().others.emplace_back(std::move(lock), std::move(unlock));
}

// Busy threads would otherwise never all be out of their locks at once.
void ForkSafeMutex::StandBack() {
  if (held_by_this_thread == 0)
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

}  // namespace accel::internal
