#pragma once

#include <cstdint>
#include <map>
#include <optional>

#include "accel/sim/host/host_watch.h"
#include "accel/sim/host/pages.h"
#include "accel/sim/machine/timeline.h"

namespace accel::sim::internal {

// Pinned host memory, by the rules of LibTorch's host allocator: sizes round up
// to a power of two, and a freed buffer stays locked, to be reused once its
// copies are done.
class PinnedCache {
 public:
  explicit PinnedCache(const Timeline& timeline) : timeline_(timeline) {}

  // Null when the system has no more address space.
  void* Allocate(int64_t bytes);
  void Free(const void* base, int64_t copies_end);
  void ReleaseCache();

  std::optional<HostBuffer> Containing(const void* address) const;
  int64_t locked_bytes() const { return locked_bytes_; }

 private:
  struct Cached {
    const void* base;
    int64_t copies_end;
  };

  const Timeline& timeline_;
  std::map<const void*, Pages> buffers_;
  std::multimap<int64_t, Cached> cached_by_size_;
  int64_t locked_bytes_ = 0;
};

}  // namespace accel::sim::internal
