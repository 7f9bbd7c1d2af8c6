#include "accel/memory/internal/allocation_counter.h"

#include <algorithm>
#include <utility>

#include "accel/base/mutex.h"

namespace accel::internal {

// malloc gives each thread its own 64 MiB heaps, so this keeps threads apart.
AllocationCounter::Shard& AllocationCounter::ShardOf(const void* pointer) {
  return shards_[(reinterpret_cast<uintptr_t>(pointer) >> 26) % shards_.size()];
}

// LibTorch aligns to 64 bytes. Neighbours get slots of their own, as do large
// tensors, which are all at the same place in their pages.
AllocationCounter::Allocation& AllocationCounter::Shard::SlotOf(
    const void* pointer) {
  const auto address = reinterpret_cast<uintptr_t>(pointer);
  return recent[((address >> 6) + (address >> 16)) % recent.size()];
}

void AllocationCounter::Allocated(const void* pointer, int64_t bytes) {
  Shard& shard = ShardOf(pointer);
  {
    const ScopedLock lock(shard.lock);
    Allocation& slot = shard.SlotOf(pointer);
    if (slot.pointer != nullptr) shard.older[slot.pointer] = slot.bytes;
    slot = {pointer, bytes};
    if (shard.credit >= bytes) {
      shard.credit -= bytes;
      return;
    }
  }
  Commit(bytes);
}

void AllocationCounter::Freed(const void* pointer) {
  Shard& shard = ShardOf(pointer);
  const ScopedLock lock(shard.lock);
  if (Allocation& slot = shard.SlotOf(pointer); slot.pointer == pointer) {
    shard.credit += std::exchange(slot, {}).bytes;
  } else if (const auto found = shard.older.find(pointer);
             found != shard.older.end()) {
    shard.credit += found->second;
    shard.older.erase(found);
  }
}

void AllocationCounter::Commit(int64_t bytes) {
  const ScopedLock lock(mutex_);
  if (committed_ + bytes > peak_) ReclaimCredit();
  committed_ += bytes;
  peak_ = std::max(peak_, committed_);
}

void AllocationCounter::ReclaimCredit() {
  for (Shard& shard : shards_) {
    const ScopedLock lock(shard.lock);
    committed_ -= std::exchange(shard.credit, 0);
  }
}

AllocationCounter::Totals AllocationCounter::Read() {
  const ScopedLock lock(mutex_);
  ReclaimCredit();
  return {committed_, peak_};
}

AllocationCounter::Totals AllocationCounter::ResetPeak() {
  const ScopedLock lock(mutex_);
  ReclaimCredit();
  return {committed_, std::exchange(peak_, committed_)};
}

void AllocationCounter::lock() {
  mutex_.lock();
  for (Shard& shard : shards_) shard.lock.lock();
}

void AllocationCounter::unlock() {
  for (Shard& shard : shards_) shard.lock.unlock();
  mutex_.unlock();
}

}  // namespace accel::internal
