#include "accel/sim/host/page_guard.h"

#include <sys/mman.h>

#include <iterator>
#include <utility>

#include "accel/sim/host/pages.h"

namespace accel::sim::internal {
namespace {

void Protect(int64_t begin, int64_t end, int protection) {
  const int64_t first_page = begin / PageBytes() * PageBytes();
  mprotect(reinterpret_cast<void*>(first_page),
           RoundUp(end, PageBytes()) - first_page, protection);
}

}  // namespace

PageGuard::Guarded& PageGuard::Entry(const HostBuffer& buffer) {
  Guarded& guarded = by_base_[buffer.base];
  guarded.buffer = buffer;
  return guarded;
}

void PageGuard::Guard(const HostBuffer& buffer, std::vector<Range> ranges) {
  if (!buffer.own_pages) return;
  Guarded& guarded = Entry(buffer);
  guarded.ranges = std::move(ranges);
  if (guarded.suspensions == 0) Apply(guarded);
}

void PageGuard::Suspend(const HostBuffer& buffer) {
  if (!buffer.own_pages) return;
  Guarded& guarded = Entry(buffer);
  ++guarded.suspensions;
  Apply(guarded);
}

void PageGuard::Resume(const HostBuffer& buffer) {
  if (!buffer.own_pages) return;
  Guarded& guarded = Entry(buffer);
  --guarded.suspensions;
  Apply(guarded);
}

std::optional<HostBuffer> PageGuard::BufferAt(const void* address) const {
  const auto after = by_base_.upper_bound(address);
  if (after == by_base_.begin()) return std::nullopt;
  const HostBuffer& buffer = std::prev(after)->second.buffer;
  if (AddressOf(address) >=
      AddressOf(buffer.base) + RoundUp(buffer.bytes, PageBytes()))
    return std::nullopt;
  return buffer;
}

void PageGuard::OpenPage(const void* address) {
  Protect(AddressOf(address), AddressOf(address) + 1, PROT_READ | PROT_WRITE);
}

void PageGuard::ClosePage(const void* address) {
  if (const std::optional<HostBuffer> buffer = BufferAt(address))
    Apply(Entry(*buffer));
}

void PageGuard::Apply(const Guarded& guarded) {
  const void* const base = guarded.buffer.base;
  Protect(AddressOf(base), AddressOf(base) + guarded.buffer.bytes,
          PROT_READ | PROT_WRITE);
  if (guarded.suspensions > 0) return;
  // A page may be under both kinds of range, so the stricter kind comes last.
  for (const bool readable : {true, false}) {
    for (const Range& range : guarded.ranges) {
      if (range.readable == readable)
        Protect(range.begin, range.end, readable ? PROT_READ : PROT_NONE);
    }
  }
  if (guarded.ranges.empty()) by_base_.erase(base);
}

}  // namespace accel::sim::internal
