#pragma once

#include <atomic>
#include <functional>
#include <mutex>

#include "absl/base/thread_annotations.h"

namespace accel::internal {

// A mutex that fork waits for, so that a child never inherits it locked by a
// thread that it does not have. Making or destroying one takes a common lock.
class ABSL_LOCKABLE ForkSafeMutex {
 public:
  ForkSafeMutex();
  ~ForkSafeMutex();

  void lock() ABSL_EXCLUSIVE_LOCK_FUNCTION() {
    if (forking.load(std::memory_order_relaxed)) [[unlikely]]
      StandBack();
    mutex_.lock();
    ++held_by_this_thread;
  }

  void unlock() ABSL_UNLOCK_FUNCTION() {
    --held_by_this_thread;
    mutex_.unlock();
  }

  // Makes fork take another kind of lock too, after all of these mutexes. That
  // lock must last as long as the process, and its holders must never block.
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
