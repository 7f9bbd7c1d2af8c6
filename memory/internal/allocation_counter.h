#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <thread>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_map.h"

#include "accel/base/mutex.h"

namespace accel::internal {

// Counts live bytes and their exact peak from reports of each allocation and
// free. Thread-safe, and in a steady state threads share no cache line.
//
// Freed bytes stay with their shard as credit. An allocation that its shard's
// credit covers cannot be a new peak, so only the others take the common lock.
class AllocationCounter {
 public:
  struct Totals {
    int64_t current = 0;
    int64_t peak = 0;
  };

  void Allocated(const void* pointer, int64_t bytes);
  // Ignores a pointer that was never reported.
  void Freed(const void* pointer);

  Totals Read();
  // Lowers the peak to the current value, and returns the totals as they were.
  Totals ResetPeak();

  // Takes every lock, as fork needs. The analysis cannot follow such loops.
  void lock() ABSL_NO_THREAD_SAFETY_ANALYSIS;
  void unlock() ABSL_NO_THREAD_SAFETY_ANALYSIS;

 private:
  class ABSL_LOCKABLE SpinLock {
   public:
    void lock() ABSL_EXCLUSIVE_LOCK_FUNCTION() {
      while (held_.exchange(true, std::memory_order_acquire))
        std::this_thread::yield();
    }
    void unlock() ABSL_UNLOCK_FUNCTION() {
      held_.store(false, std::memory_order_release);
    }

   private:
    std::atomic<bool> held_ = false;
  };

  struct Allocation {
    const void* pointer = nullptr;
    int64_t bytes = 0;
  };

  struct alignas(128) Shard {
    // The place in `recent` for a pointer.
    Allocation& SlotOf(const void* pointer) ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock);

    SpinLock lock;
    int64_t credit ABSL_GUARDED_BY(lock) = 0;
    // Most tensors are freed before another takes their slot.
    std::array<Allocation, 1024> recent ABSL_GUARDED_BY(lock);
    absl::flat_hash_map<const void*, int64_t> older ABSL_GUARDED_BY(lock);
  };

  Shard& ShardOf(const void* pointer);
  void Commit(int64_t bytes);
  void ReclaimCredit() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  std::array<Shard, 31> shards_;
  Mutex mutex_;
  // Live bytes plus all credit. Never above the peak.
  int64_t committed_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t peak_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace accel::internal
