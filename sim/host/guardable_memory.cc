#include "accel/sim/host/guardable_memory.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>
#include <functional>
#include <iterator>
#include <map>
#include <vector>

#include "accel/base/guarded.h"
#include "accel/sim/host/pages.h"
#include "accel/sim/host/watched_pages.h"

namespace accel::sim::internal {
namespace {

// A small buffer is a slot in a slab, which is kept for good. A large one is an
// arena by itself.
constexpr int64_t kSmallestSlot = 64;
constexpr int64_t kLargestSlot = 256 << 10;
constexpr int64_t kSmallestSlab = 1 << 20;
constexpr int64_t kFewestSlots = 64;

class Arenas {
 public:
  char* Allocate(int64_t bytes) {
    if (bytes > kLargestSlot) {
      bytes = RoundUp(bytes, PageBytes());
      return AddArena(bytes, bytes);
    }
    const auto slot = static_cast<int64_t>(
        std::bit_ceil<uint64_t>(std::max(bytes, kSmallestSlot)));
    std::vector<char*>& free = FreeSlots(slot);
    if (free.empty()) {
      const int64_t slab_bytes = std::max(kSmallestSlab, kFewestSlots * slot);
      char* const slab = AddArena(slab_bytes, slot);
      if (slab == nullptr) return nullptr;
      for (int64_t end = slab_bytes; end > 0; end -= slot)
        free.push_back(slab + end - slot);
    }
    char* const base = free.back();
    free.pop_back();
    return base;
  }

  void Free(void* base) {
    const HostBuffer buffer = *Find(base);
    if (buffer.bytes < buffer.arena.bytes())
      return FreeSlots(buffer.bytes).push_back(buffer.base);
    RemoveWatchedPages(base, buffer.bytes);
    arenas_.erase(buffer.base);
    std::free(base);
  }

  std::optional<HostBuffer> Find(const void* address) const {
    const auto after = arenas_.upper_bound(address);
    if (after == arenas_.begin()) return std::nullopt;
    const auto& [begin, arena] = *std::prev(after);
    const int64_t offset = AddressOf(address) - AddressOf(begin);
    if (offset >= arena.bytes) return std::nullopt;
    return HostBuffer{begin + offset / arena.slot * arena.slot,
                      arena.slot,
                      {AddressOf(begin), AddressOf(begin) + arena.bytes}};
  }

 private:
  struct Arena {
    int64_t bytes;
    int64_t slot;
  };

  std::vector<char*>& FreeSlots(int64_t slot) {
    return free_slots_[std::countr_zero<uint64_t>(slot)];
  }

  char* AddArena(int64_t bytes, int64_t slot) {
    void* begin = nullptr;
    if (posix_memalign(&begin, PageBytes(), bytes) != 0) return nullptr;
    AddWatchedPages(begin, bytes);
    arenas_[static_cast<char*>(begin)] = {bytes, slot};
    return static_cast<char*>(begin);
  }

  std::map<char*, Arena, std::less<>> arenas_;
  std::array<std::vector<char*>, 64> free_slots_;
};
using LockedArenas = accel::internal::LockedGlobal<Arenas>;

}  // namespace

char* AllocateGuardable(int64_t bytes) {
  return bytes > int64_t{1} << 50 ? nullptr : LockedArenas()->Allocate(bytes);
}

void FreeGuardable(void* base) { LockedArenas()->Free(base); }

std::optional<HostBuffer> FindGuardable(const void* address) {
  return LockedArenas()->Find(address);
}

}  // namespace accel::sim::internal
