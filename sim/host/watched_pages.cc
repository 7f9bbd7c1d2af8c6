#include "accel/sim/host/watched_pages.h"

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <memory>

namespace accel::sim::internal {
namespace {

// There is a bit for every 4 KiB, the smallest page, in a table of two levels
// that covers 48 bits of address.
constexpr int kUnitBits = 12;
constexpr uint64_t kUnitsInLeaf = uint64_t{1} << 19;
constexpr uint64_t kLeaves = uint64_t{1} << 17;

using Leaf = std::array<std::atomic<uint64_t>, kUnitsInLeaf / 64>;
constinit std::array<std::atomic<Leaf*>, kLeaves> leaves{};
constinit std::atomic<uint64_t> protection_changes = 0;

std::atomic<uint64_t>& WordOf(uint64_t unit) {
  std::atomic<Leaf*>& slot = leaves.at(unit / kUnitsInLeaf);
  Leaf* leaf = slot;
  if (leaf == nullptr) {
    auto made = std::make_unique<Leaf>();
    if (slot.compare_exchange_strong(leaf, made.get())) leaf = made.release();
  }
  return (*leaf)[unit % kUnitsInLeaf / 64];
}

uint64_t UnitOf(const void* address) {
  return reinterpret_cast<uintptr_t>(address) >> kUnitBits;
}

void Mark(const void* begin, int64_t bytes, bool is_watched) {
  const uint64_t end = UnitOf(begin) + (bytes >> kUnitBits);
  for (uint64_t unit = UnitOf(begin); unit < end;) {
    const uint64_t count = std::min(64 - unit % 64, end - unit);
    const uint64_t bits = ~uint64_t{0} >> (64 - count) << unit % 64;
    is_watched ? WordOf(unit) |= bits : WordOf(unit) &= ~bits;
    unit += count;
  }
}

}  // namespace

void AddWatchedPages(const void* begin, int64_t bytes) {
  Mark(begin, bytes, true);
}

void RemoveWatchedPages(const void* begin, int64_t bytes) {
  Mark(begin, bytes, false);
}

bool IsOnWatchedPage(const void* address) {
  const uint64_t unit = UnitOf(address);
  if (unit / kUnitsInLeaf >= kLeaves) return false;
  const Leaf* const leaf = leaves[unit / kUnitsInLeaf];
  return leaf != nullptr &&
         ((*leaf)[unit % kUnitsInLeaf / 64] >> unit % 64 & 1) != 0;
}

bool ProtectPages(AddressRange pages, int protection) {
  const int result =
      mprotect(reinterpret_cast<void*>(pages.begin), pages.bytes(), protection);
  ++protection_changes;
  return result == 0;
}

uint64_t CountProtectionChanges() { return protection_changes; }

}  // namespace accel::sim::internal
