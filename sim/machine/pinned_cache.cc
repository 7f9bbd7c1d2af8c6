#include "accel/sim/machine/pinned_cache.h"

#include <bit>
#include <utility>

namespace accel::sim::internal {

void* PinnedCache::Allocate(int64_t bytes, int64_t now) {
  const auto size =
      static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(bytes)));
  for (auto [cached, end] = cached_by_size_.equal_range(size); cached != end;
       ++cached) {
    if (cached->second.copies_end <= now)
      return buffers_[cached_by_size_.extract(cached).mapped().base].get();
  }
  Pages memory = MapPages(size);
  void* base = memory.get();
  if (base == nullptr) return nullptr;
  buffers_[base] = std::move(memory);
  locked_bytes_ += size;
  return base;
}

void PinnedCache::Free(const void* base, int64_t copies_end) {
  cached_by_size_.emplace(buffers_[base].get_deleter().bytes,
                          Cached{base, copies_end});
}

void PinnedCache::ReleaseCache(int64_t now) {
  std::erase_if(cached_by_size_, [this, now](const auto& entry) {
    if (entry.second.copies_end > now) return false;
    locked_bytes_ -= entry.first;
    buffers_.erase(entry.second.base);
    return true;
  });
}

std::optional<HostBuffer> PinnedCache::Containing(const void* address) const {
  const auto after = buffers_.upper_bound(address);
  if (after == buffers_.begin()) return std::nullopt;
  const Pages& memory = std::prev(after)->second;
  if (static_cast<const char*>(address) - memory.get() >=
      memory.get_deleter().bytes)
    return std::nullopt;
  return HostBuffer{memory.get(), memory.get_deleter().bytes,
                    /*own_pages=*/true};
}

}  // namespace accel::sim::internal
