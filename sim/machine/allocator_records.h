// What a caching allocator can tell of itself: its statistics, its blocks and
// its history. They follow PyTorch's memory_stats and memory snapshots.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdlib>
#include <deque>
#include <string_view>
#include <utility>
#include <vector>

namespace accel::sim::internal {

class Stack;

struct Statistic {
  int64_t current = 0;
  int64_t peak = 0;
  int64_t added = 0;
  int64_t removed = 0;

  void Change(int64_t amount) {
    peak = std::max(peak, current += amount);
    (amount > 0 ? added : removed) += std::abs(amount);
  }
};

struct AllocatorStats {
  // The total, the small pool and the large pool.
  using ByPool = std::array<Statistic, 3>;

  ByPool allocations;
  ByPool segments;
  // Allocated, or freed but held for their recorded streams.
  ByPool active_blocks;
  // Free, and only a part of their segment.
  ByPool fragments;
  ByPool requested_bytes;
  ByPool allocated_bytes;
  ByPool active_bytes;
  ByPool fragment_bytes;
  ByPool reserved_bytes;
  // Those of AllocatorConfig::max_split_size or more.
  ByPool oversize_allocations;
  ByPool oversize_segments;
  int64_t retries = 0;
  int64_t failures = 0;
  int64_t cache_releases = 0;

  // By PyTorch's names.
  std::array<std::pair<std::string_view, ByPool*>, 11> all() {
    return {{{"allocation", &allocations},
             {"segment", &segments},
             {"active", &active_blocks},
             {"inactive_split", &fragments},
             {"requested_bytes", &requested_bytes},
             {"allocated_bytes", &allocated_bytes},
             {"active_bytes", &active_bytes},
             {"inactive_split_bytes", &fragment_bytes},
             {"reserved_bytes", &reserved_bytes},
             {"oversize_allocations", &oversize_allocations},
             {"oversize_segments", &oversize_segments}}};
  }

  void ResetPeaks() {
    for (const auto& [name, pools] : all()) {
      for (Statistic& statistic : *pools) statistic.peak = statistic.current;
    }
  }

  void ResetTotals() {
    retries = failures = cache_releases = 0;
    for (const auto& [name, pools] : all()) {
      for (Statistic& statistic : *pools)
        statistic.added = statistic.removed = 0;
    }
  }
};

// A block or a segment, with its state or with what happened to it.
struct MemoryRecord {
  // PyTorch's word for that, such as "inactive" or "segment_alloc".
  std::string_view label;
  int64_t address = 0;
  int64_t size = 0;
  int64_t requested = 0;
  int64_t stream = 0;
  // It may be null.
  const Stack* stack = nullptr;
};

struct AllocatorSnapshot {
  // Each segment is "small" or "large", and is followed by its blocks.
  std::vector<MemoryRecord> memory;
  std::deque<MemoryRecord> history;
};

}  // namespace accel::sim::internal
