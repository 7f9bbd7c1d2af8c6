#pragma once

#include <atomic>
#include <functional>
#include <mutex>

namespace accel::internal {

// A mutex that fork waits for, so that a child never inherits it locked by a
// thread that it does not have. Making or destroying one takes a common lock.
class ForkSafeMutex {
 public:
  ForkSafeMutex();
  ~ForkSafeMutex();

  void lock() {
    if (forking.load(std::memory_order_relaxed)) [[unlikely]]
      StandBack();
    mutex_.lock();
    ++held_by_this_thread;
  }

  void unlock() {
    --held_by_this_thread;
    mutex_.unlock();
  }

  // For a lock of another kind that lasts as long as the process, and whose
  // holder waits for nothing. It is taken after all of the mutexes.
  static void AlsoHoldAcrossForks(std::function<void()> lock,
                                  std::function<void()> unlock);

 private:
  class All;

  static void StandBack();

  static inline std::atomic<bool> forking = false;
  static inline constinit thread_local int held_by_this_thread = 0;
  std::mutex mutex_;
};

}  // namespace accel::internal
