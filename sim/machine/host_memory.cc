#include "accel/sim/machine/host_memory.h"

#include <algorithm>
#include <fstream>
#include <sstream>
#include <string>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"

#include "accel/base/text.h"
#include "accel/sim/host/device_pages.h"
#include "accel/sim/host/guardable_memory.h"
#include "accel/sim/host/watched_pages.h"

namespace accel::sim::internal {
namespace {

// Lifting a guard leaves a page readable and writable.
bool IsReadWrite(AddressRange range) {
  std::ifstream maps("/proc/self/maps");
  for (std::string line; !range.empty() && std::getline(maps, line);) {
    uint64_t begin = 0, end = 0;
    char dash = 0;
    std::string permissions;
    std::istringstream(line) >> std::hex >> begin >> dash >> end >> permissions;
    const AddressRange mapping{static_cast<int64_t>(begin),
                               static_cast<int64_t>(end)};
    if (mapping.Contains(range.begin) && permissions.starts_with("rw-"))
      range.begin = mapping.end;
  }
  return range.empty();
}

// The pages at its two ends may hold malloc's records, or anything else.
AddressRange GuardablePagesOf(const HostBuffer& registered) {
  if (const auto tensor = FindGuardable(registered.base))
    return tensor->base == registered.base ? tensor->arena : AddressRange();
  const int64_t begin = AddressOf(registered.base);
  const AddressRange inside{
      RoundUp(begin, PageBytes()),
      (begin + registered.bytes) / PageBytes() * PageBytes()};
  return !inside.empty() && IsReadWrite(inside) ? inside : AddressRange();
}

void WatchPagesOf(const HostBuffer& registered, bool is_watched) {
  if (!registered.is_guardable() || FindGuardable(registered.base)) return;
  (is_watched ? AddWatchedPages : RemoveWatchedPages)(
      reinterpret_cast<void*>(registered.arena.begin),
      registered.arena.bytes());
}

absl::Status CannotPin(int64_t bytes, bool is_fault) {
  return absl::ResourceExhaustedError(absl::StrCat(
      "out of memory: cannot pin ", accel::internal::FormatBytes(bytes),
      is_fault ? " (a simulated fault)" : ""));
}

}  // namespace

// The pinned buffers must be unguarded before they are freed.
HostMemory::~HostMemory() {
  const MachineLock lock(state_, MachineLock::Announce::kLater);
  state_.host_watch.RetireAll();
}

absl::StatusOr<void*> HostMemory::AllocatePinned(int64_t bytes) {
  bool is_fault = false;
  void* base = nullptr;
  {
    const MachineLock lock(state_);
    is_fault = state_.faults.refuse_pinning;
    if (!is_fault && bytes <= int64_t{1} << 50)
      base = pinned_.Allocate(bytes, state_.scheduler.timeline().host_time());
  }
  if (base != nullptr) {
    // The page may be guarded for a neighbour's sake, so this takes no lock.
    Poison(static_cast<char*>(base), bytes);
    return base;
  }
  return CannotPin(bytes, is_fault);
}

bool HostMemory::IsInFlight(const void* base) {
  if (!state_.watching_host.load(std::memory_order_relaxed)) return false;
  const MachineLock lock(state_);
  return state_.host_watch.IsWatching(base);
}

void HostMemory::FreePinned(const void* base) {
  const Stack* const stack = IsInFlight(base) ? state_.CaptureStack() : nullptr;
  const MachineLock lock(state_);
  state_.Report(state_.host_watch.Free(base, stack, state_.ThisToucher()));
  lifetimes_.erase(base);
  // LibTorch records its events now, so they also cover work that was queued
  // after the copies.
  int64_t reusable_at = 0;
  for (const int stream : state_.streams_of_pinned[base])
    reusable_at =
        std::max(reusable_at, state_.scheduler.timeline().idle_time(stream));
  state_.streams_of_pinned.erase(base);
  pinned_.Free(base, reusable_at);
}

void HostMemory::ReleasePinnedCache() {
  const MachineLock lock(state_);
  pinned_.ReleaseCache(state_.scheduler.timeline().host_time());
}

absl::Status HostMemory::Register(const HostBuffer& buffer) {
  const HostBuffer registered{buffer.base, buffer.bytes,
                              GuardablePagesOf(buffer), /*is_registered=*/true};
  const MachineLock lock(state_);
  if (state_.faults.refuse_pinning)
    return CannotPin(buffer.bytes, /*is_fault=*/true);
  const auto after = registered_.lower_bound(buffer.base + buffer.bytes);
  const bool overlaps =
      after != registered_.begin() &&
      std::prev(after)->first + std::prev(after)->second.bytes > buffer.base;
  if (overlaps || pinned_.Containing(buffer.base))
    return absl::AlreadyExistsError("the memory is pinned already");
  registered_[buffer.base] = registered;
  WatchPagesOf(registered, true);
  return absl::OkStatus();
}

bool HostMemory::Unregister(const void* base) {
  const MachineLock lock(state_);
  const auto found = registered_.find(base);
  if (found == registered_.end()) return false;
  // A tensor's own pages can stay guarded.
  if (!FindGuardable(base)) state_.host_watch.Forget(base);
  WatchPagesOf(found->second, false);
  state_.streams_of_pinned.erase(base);
  lifetimes_.erase(base);
  registered_.erase(found);
  return true;
}

std::weak_ptr<const void> HostMemory::LifetimeOf(const HostBuffer& pinned) {
  const MachineLock lock(state_);
  return lifetimes_.try_emplace(pinned.base, std::make_shared<char>())
      .first->second;
}

void HostMemory::AllowReuseAfter(const RecordedEvent& event) {
  const MachineLock lock(state_);
  state_.host_watch.AllowReuseAfter(event.clock);
}

std::optional<HostBuffer> HostMemory::FindPinned(const void* address) {
  const MachineLock lock(state_);
  if (const auto after = registered_.upper_bound(address);
      after != registered_.begin()) {
    const HostBuffer& buffer = std::prev(after)->second;
    if (address < buffer.base + buffer.bytes) return buffer;
  }
  return pinned_.Containing(address);
}

int64_t HostMemory::pinned_bytes() {
  const MachineLock lock(state_);
  return pinned_.locked_bytes();
}

void HostMemory::WillFreePageable(const void* base) {
  if (!IsInFlight(base)) return;
  const Stack* const stack = state_.CaptureStack();
  const MachineLock lock(state_);
  state_.Report(state_.host_watch.Free(base, stack, state_.ThisToucher()));
}

void HostMemory::WithUnguarded(const HostCopy& host_end,
                               absl::FunctionRef<void()> copy) {
  if (!host_end.buffer.is_guardable()) return copy();
  const AddressRange& arena = host_end.buffer.arena;
  const AddressRange range{std::max(host_end.access.region.begin, arena.begin),
                           std::min(host_end.access.region.end(), arena.end)};
  {
    const MachineLock lock(state_);
    state_.host_watch.pages().Add(range, PageGuard::Claim::kOpen);
  }
  const absl::Cleanup close = [&] {
    const MachineLock lock(state_);
    state_.host_watch.pages().Remove(range, PageGuard::Claim::kOpen);
  };
  copy();
}

}  // namespace accel::sim::internal
