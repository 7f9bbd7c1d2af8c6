#include "accel/sim/host/host_watch.h"

#include <algorithm>
#include <cstdio>
#include <iterator>
#include <optional>
#include <utility>

#include "accel/sim/host/guardable_memory.h"
#include "accel/sim/host/pages.h"
#include "accel/sim/host/snapshot.h"

namespace accel::sim::internal {
namespace {

// Linux gives a process 65,530 by default.
constexpr int64_t kMostMappings = 16'000;
constexpr int64_t kCoarseGuard = 1 << 20;

// Stepping takes microseconds for each instruction. Past this many, a thread
// gets a few pages at a time: as many as one instruction can need.
constexpr int64_t kMostSteps = 4096;
constexpr int kOpenPagesOfThread = 4;

// A function is compared only with the copies that were queued before it. It
// may have run by the time of a later one, so a verdict would depend on timing.
bool IsOrdered(const HostCopy& copy, const Toucher& toucher) {
  return copy.access.HappensBefore(toucher.clock) ||
         (toucher.stream != kHost && copy.number > toucher.copies_before);
}

PageGuard::Claim ClaimOf(const HostCopy& copy) {
  return copy.guards_reads ? PageGuard::Claim::kNoAccess
                           : PageGuard::Claim::kNoWrites;
}

Access AccessOnGuardedPage(const HostTouch& touch) {
  const std::optional<HostBuffer> buffer = FindGuardable(touch.address);
  return AccessOf(touch, buffer ? buffer->base : nullptr);
}

}  // namespace

std::vector<Race> HostWatch::AddCopy(HostCopy copy, const VectorClock& clock,
                                     int64_t copies_needed) {
  std::vector<Race> races;
  for (const Id id : InConflictWith(copy.access)) {
    const HostCopy& earlier = copies_[id];
    if (!earlier.access.HappensBefore(clock))
      races.push_back({earlier.access, copy.access});
    // A download has just changed those bytes, and that is not the host's
    // doing.
    if (copy.access.modifies()) copies_.DropSnapshot(id);
  }
  // The new copy stays in flight at least as long as those that it repeats.
  std::vector<Id> repeated = copies_.RepeatedBy(copy);
  std::erase_if(repeated, [&](Id id) {
    return copies_[id].number <= copies_needed ||
           (tells_places_apart_ &&
            copies_[id].access.stack != copy.access.stack);
  });
  std::ranges::move(Retire(repeated), std::back_inserter(races));
  copy.number = ++copies_queued_;
  Guard(copy);
  if (copy.takes_snapshot) copy.snapshot = SnapshotOfUnguarded(copy, pages_);
  copies_.Add(std::move(copy));
  return races;
}

void HostWatch::Guard(HostCopy& copy) {
  if (!copy.buffer.is_guardable()) return;
  const Region& region = copy.access.region;
  if (pages_.mappings() < kMostMappings) {
    copy.guarded = {std::max(region.begin, copy.buffer.arena.begin),
                    std::min(region.end(), copy.buffer.arena.end)};
    copy.guards_reads = copy.access.modifies();
    // Guarding the neighbours too makes them slow to use, but joins mappings.
    if (pages_.mappings() >= kMostMappings / 2) {
      const AddressRange wide = copy.guarded.Widened(kCoarseGuard);
      copy.guarded = {std::max(wide.begin, copy.buffer.arena.begin),
                      std::min(wide.end, copy.buffer.arena.end)};
      copy.guards_reads = true;
    }
    pages_.Add(copy.guarded, ClaimOf(copy));
    if (!pages_.has_failed()) return;
    copy.guarded = {};
  }
  if (!std::exchange(has_warned_, true))
    std::fputs(
        "accel: warning: too many scattered copies are in flight to guard them "
        "all, so the host's reads of some will not be checked\n",
        stderr);
}

HostCopy HostWatch::Remove(Id id) {
  HostCopy copy = copies_.Remove(id);
  pages_.Remove(copy.guarded, ClaimOf(copy));
  for (const auto& [thread, page] : copy.open_pages)
    pages_.Remove(page, PageGuard::Claim::kOpen);
  return copy;
}

std::vector<Race> HostWatch::RetireFinished(const VectorClock& host_clock) {
  return Retire(copies_.Before(host_clock));
}

std::vector<Race> HostWatch::RetireAll() { return Retire(copies_.All()); }

std::vector<Race> HostWatch::Retire(const std::vector<Id>& ids) {
  std::vector<Race> races;
  for (const Id id : ids) CompareSnapshot(Remove(id), races);
  return races;
}

std::vector<Race> HostWatch::SettleSnapshots(const VectorClock& clock) {
  std::vector<Race> races;
  for (const Id id : copies_.WithSnapshots()) {
    const HostCopy& copy = copies_[id];
    if (!copy.access.HappensBefore(clock)) continue;
    CompareSnapshot(copy, races);
    copies_.DropSnapshot(id);
  }
  return races;
}

void HostWatch::CompareSnapshot(const HostCopy& copy,
                                std::vector<Race>& races) {
  if (!copy.snapshot.empty() && !IsReusable(copy) &&
      copy.snapshot != SnapshotOfUnguarded(copy, pages_))
    races.push_back({copy.access, {.action = Action::kWrites}});
}

bool HostWatch::IsReusable(const HostCopy& copy) const {
  return copy.survives_free && copy.access.HappensBefore(seen_by_allocator_) &&
         copy.is_freed && copy.is_freed();
}

// The copies that an allocator has seen end are dropped only here, since
// looking for them at each of its polls would take quadratic time.
std::vector<HostWatch::Id> HostWatch::InConflictWith(const Access& access) {
  std::vector<Id> ids = copies_.InConflictWith(access);
  std::erase_if(ids, [this](Id id) {
    if (!IsReusable(copies_[id])) return false;
    Remove(id);
    return true;
  });
  return ids;
}

std::vector<HostWatch::Id> HostWatch::RacingWith(const Access& access,
                                                 const Toucher& toucher) {
  std::vector<Id> ids = InConflictWith(access);
  std::erase_if(ids, [&](Id id) { return IsOrdered(copies_[id], toucher); });
  return ids;
}

void HostWatch::Forget(const void* buffer_base) {
  for (const Id id : copies_.In(buffer_base)) Remove(id);
}

std::vector<Race> HostWatch::Free(const void* buffer_base, const Stack* stack,
                                  const Toucher& toucher) {
  const Access free{.action = Action::kFrees, .stack = stack};
  std::vector<Race> races;
  for (const Id id : copies_.In(buffer_base)) {
    const HostCopy copy = Remove(id);
    if (!copy.survives_free && !IsOrdered(copy, toucher))
      races.push_back({copy.access, free});
  }
  return races;
}

TouchVerdict HostWatch::Judge(const HostTouch& touch, const Toucher& toucher) {
  const std::vector<Id> ids = InConflictWith(AccessOnGuardedPage(touch));
  // A helper has no line of the user's to match a suppression, so it shares the
  // excuse of the thread that called the operator.
  const bool races =
      touch.bytes > 0 && std::ranges::any_of(ids, [&](Id id) {
        return !IsOrdered(copies_[id], toucher) &&
               (!touch.is_of_helper || copies_[id].raced_with.empty());
      });
  return races ? TouchVerdict::kRace : Excuse(touch);
}

std::vector<Race> HostWatch::RacesOf(const HostTouch& touch, const Stack* stack,
                                     const Toucher& toucher) {
  Access access = AccessOnGuardedPage(touch);
  access.stack = stack;
  std::vector<Race> races;
  for (const Id id : RacingWith(access, toucher)) {
    // Each instruction of a loop comes here, and is no race of its own.
    std::vector<const Stack*>& known = copies_[id].raced_with;
    if (!known.empty() &&
        (!tells_places_apart_ || std::ranges::count(known, stack) > 0))
      continue;
    known.push_back(stack);
    races.push_back({copies_[id].access, access});
  }
  return races;
}

void HostWatch::Retire(const HostTouch& touch, const Stack* stack,
                       const Toucher& toucher,
                       absl::FunctionRef<bool(const Race&)> is_over) {
  Access access = AccessOnGuardedPage(touch);
  access.stack = stack;
  for (const Id id : RacingWith(access, toucher)) {
    if (is_over({copies_[id].access, access})) Remove(id);
  }
}

TouchVerdict HostWatch::Excuse(const HostTouch& touch) {
  const std::vector<Id> ids = InConflictWith(AccessOnGuardedPage(touch));
  if (!pages_.IsClaimed(touch.address)) return TouchVerdict::kUnguarded;
  const AddressRange page = PageAround(touch.address);
  pages_.Add(page, PageGuard::Claim::kOpen);
  if (ids.empty() || touch.bytes == 0 ||
      ++copies_[ids[0]].excused_touches <= kMostSteps)
    return TouchVerdict::kAllowed;
  auto& open = copies_[ids[0]].open_pages;
  const std::thread::id thread = std::this_thread::get_id();
  const auto thread_of = [](const auto& entry) { return entry.first; };
  open.emplace_back(thread, page);
  if (std::ranges::count(open, thread, thread_of) > kOpenPagesOfThread) {
    const auto oldest = std::ranges::find(open, thread, thread_of);
    pages_.Remove(oldest->second, PageGuard::Claim::kOpen);
    open.erase(oldest);
  }
  has_open_pages_ = true;
  return TouchVerdict::kOpened;
}

void HostWatch::CloseOpenPages() {
  if (!std::exchange(has_open_pages_, false)) return;
  for (const Id id : copies_.All()) {
    copies_[id].excused_touches = 0;
    for (const auto& [thread, page] : std::exchange(copies_[id].open_pages, {}))
      pages_.Remove(page, PageGuard::Claim::kOpen);
  }
}

}  // namespace accel::sim::internal
