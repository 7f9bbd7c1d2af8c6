#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <mutex>
#include <thread>

#include "absl/container/flat_hash_map.h"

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

  // Holds everything still, as fork needs.
  void lock();
  void unlock();

 private:
  class SpinLock {
   public:
    void lock() {
      while (held_.exchange(true, std::memory_order_acquire))
        std::this_thread::yield();
    }
    void unlock() { held_.store(false, std::memory_order_release); }

   private:
    std::atomic<bool> held_ = false;
  };

  struct Allocation {
    const void* pointer = nullptr;
    int64_t bytes = 0;
  };

  struct alignas(128) Shard {
    // The place in `recent` for a pointer.
    Allocation& SlotOf(const void* pointer);

    SpinLock lock;
    int64_t credit = 0;
    // Most tensors are freed before another takes their slot.
    std::array<Allocation, 1024> recent;
    absl::flat_hash_map<const void*, int64_t> older;
  };

  Shard& ShardOf(const void* pointer);
  void Commit(int64_t bytes);
  void ReclaimCredit();

  std::array<Shard, 31> shards_;
  std::mutex mutex_;
  // Live bytes plus all credit. Never above the peak.
  int64_t committed_ = 0;
  int64_t peak_ = 0;
};

}  // namespace accel::internal
