#include "accel/sim/check/shadow_memory.h"

#include <algorithm>
#include <iterator>
#include <tuple>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"

namespace accel::sim::internal {
namespace {

// Ranges are rounded to this size. Any value is correct. This one gives most
// tensors a log of their own, since allocators align them to it.
constexpr int64_t kGranule = 512;
constexpr size_t kShortLog = 16;
constexpr ptrdiff_t kRecent = 4;
// It is more than kRecent, so that Append moves no access that is indexed.
constexpr size_t kLongestScan = 8;
// A stream's older indexed reads of one buffer are forgotten past this many
// pieces. A table that is only ever read would otherwise keep them all.
constexpr size_t kMostPiecesRead = 1 << 21;

// A later write of a plain range around an access finds its every race.
bool Covers(const Access& later, const Access& earlier) {
  return later.region.begin <= earlier.region.begin &&
         later.region.end() >= earlier.region.end();
}

size_t PiecesOf(const Access& access) {
  return access.region.offsets ? access.region.offsets->count() : 1;
}

}  // namespace

// When a stream repeats an access, the later one finds every race that the
// earlier one would, so the earlier one can go.
bool ShadowMemory::Log::Repeats(const Access& a, const Access& b) const {
  return a.action == b.action && a.region == b.region &&
         (!tells_places_apart || a.stack == b.stack);
}

template <typename Visit>
void ShadowMemory::Log::ForEachConflict(const Access& access,
                                        const VectorClock& clock, Visit visit) {
  const auto goes_on = [&](size_t position) {
    const Access& earlier = accesses[position];
    return !earlier.HappensBefore(clock) &&
           (!Conflict(earlier, access) || visit(earlier));
  };
  size_t end = accesses.size();
  for (; end > 0 && accesses.size() - end < kLongestScan; --end) {
    if (!goes_on(end - 1)) return;
  }
  if (end == 0 || accesses[end - 1].HappensBefore(clock)) return;
  if (index == nullptr) index = std::make_unique<AccessIndex>();
  for (; indexed < end; ++indexed) index->Add(accesses[indexed], indexed);
  const std::vector<size_t> candidates = index->Candidates(access);
  std::ignore = std::all_of(candidates.rbegin(), candidates.rend(), goes_on);
}

void ShadowMemory::Log::DropIndex() {
  index.reset();
  indexed = 0;
}

void ShadowMemory::Log::Append(const Access& access, const VectorClock& host) {
  // A tight loop's repeats are dropped here, and the rest by Compact.
  if (!accesses.empty() && Repeats(accesses.back(), access)) {
    // Copying the whole access would be slow, and most of it is the same.
    Access& last = accesses.back();
    last.allocation = access.allocation;
    if (last.tensor != access.tensor) last.tensor = access.tensor;
    last.op = access.op;
    last.stack = access.stack;
    last.epoch = access.epoch;
    return;
  }
  const auto repeated = std::find_if(
      accesses.end() - std::min(std::ssize(accesses), kRecent), accesses.end(),
      [&](const Access& earlier) { return Repeats(earlier, access); });
  if (repeated != accesses.end()) accesses.erase(repeated);
  // A large index takes much memory, and pays for compacting early.
  if (accesses.size() >= compact_at ||
      PiecesOf(access) > kShortLog * (accesses.size() + 1))
    Compact(host);
  accesses.push_back(access);
}

void ShadowMemory::Log::Compact(const VectorClock& host) {
  absl::flat_hash_map<
      std::tuple<int64_t, int64_t, int64_t, Action, const void*>, const Access*>
      latest;
  latest.reserve(accesses.size());
  // Indexed accesses are large and never repeat, so these two bound them.
  const Access* widest_write = nullptr;
  size_t pieces_read = 0;
  for (auto access = accesses.rbegin(); access != accesses.rend(); ++access) {
    const Region& region = access->region;
    if (region.offsets && widest_write != nullptr &&
        Covers(*widest_write, *access) &&
        (!tells_places_apart || widest_write->stack == access->stack))
      access->epoch = 0;
    if (region.offsets && !access->modifies()) {
      if (pieces_read > kMostPiecesRead) access->epoch = 0;
      pieces_read += PiecesOf(*access);
    }
    if (access->modifies() && region.steps.empty() && !region.offsets &&
        (widest_write == nullptr || region.run > widest_write->region.run))
      widest_write = &*access;
    const auto [entry, is_new] = latest.try_emplace(
        {region.begin, region.run, region.end(), access->action,
         tells_places_apart ? access->stack : nullptr},
        &*access);
    // Epoch 0 happens before every clock, so the access is erased below.
    if (!is_new && Repeats(*entry->second, *access)) access->epoch = 0;
  }
  const size_t erased = std::erase_if(accesses, [&host](const Access& access) {
    return access.HappensBefore(host);
  });
  if (erased > 0) DropIndex();
  compact_at = std::max(kShortLog, 2 * accesses.size());
}

ShadowMemory::Log& ShadowMemory::Range::LogOf(int stream) {
  const auto found = std::ranges::find(logs, stream, &Log::stream);
  return found != logs.end() ? *found
                             : logs.emplace_back(Log{stream, {}, kShortLog});
}

inline void ShadowMemory::Range::VisitConflicts(const Access& access,
                                                const VectorClock& clock,
                                                Visitor visit) {
  for (Log& log : logs) {
    absl::InlinedVector<const Stack*, 4> places;
    log.ForEachConflict(access, clock, [&](const Access& earlier) {
      if (std::ranges::count(places, earlier.stack) == 0) {
        places.push_back(earlier.stack);
        visit(earlier);
      }
      return log.tells_places_apart;
    });
  }
}

void ShadowMemory::Range::Absorb(Range& other) {
  for (Log& theirs : other.logs) {
    Log& ours = LogOf(theirs.stream);
    // Moving the shorter log keeps a long run of merges cheap.
    if (ours.accesses.size() < theirs.accesses.size()) std::swap(ours, theirs);
    if (theirs.accesses.empty()) continue;
    ours.DropIndex();
    const auto middle = ours.accesses.insert(
        ours.accesses.end(), std::make_move_iterator(theirs.accesses.begin()),
        std::make_move_iterator(theirs.accesses.end()));
    std::ranges::inplace_merge(ours.accesses, middle, {}, &Access::epoch);
  }
}

ShadowMemory::Range& ShadowMemory::RangeCovering(const Region& region) {
  const auto found = ranges_.upper_bound(region.begin);
  const bool covers = found != ranges_.end() &&
                      found->second.begin <= region.begin &&
                      found->first >= region.end();
  return covers ? found->second : MergeRangesUnder(region);
}

ShadowMemory::Range& ShadowMemory::MergeRangesUnder(const Region& region) {
  int64_t end = (region.end() + kGranule - 1) / kGranule * kGranule;
  Range merged{region.begin / kGranule * kGranule};
  auto next = ranges_.upper_bound(merged.begin);
  for (; next != ranges_.end() && next->second.begin < end;
       next = ranges_.erase(next)) {
    merged.begin = std::min(merged.begin, next->second.begin);
    end = std::max(end, next->first);
    merged.Absorb(next->second);
  }
  return ranges_.emplace_hint(next, end, std::move(merged))->second;
}

void ShadowMemory::Add(const Access& access, const VectorClock& clock,
                       const VectorClock& host, Visitor visit) {
  Range& range = RangeCovering(access.region);
  range.VisitConflicts(access, clock, visit);
  Log& log = range.LogOf(access.stream);
  log.tells_places_apart = tells_places_apart_;
  log.Append(access, host);
}

void ShadowMemory::VisitConflicts(const Access& access,
                                  const VectorClock& clock, Visitor visit) {
  RangeCovering(access.region).VisitConflicts(access, clock, visit);
}

void ShadowMemory::EraseIf(int64_t begin, int64_t end,
                           absl::FunctionRef<bool(const Access&)> predicate) {
  for (auto range = ranges_.upper_bound(begin);
       range != ranges_.end() && range->second.begin < end;) {
    bool is_empty = true;
    for (Log& log : range->second.logs) {
      std::erase_if(log.accesses, [&](const Access& access) {
        return access.region.begin >= begin && access.region.end() <= end &&
               predicate(access);
      });
      log.DropIndex();
      is_empty &= log.accesses.empty();
    }
    range = is_empty ? ranges_.erase(range) : std::next(range);
  }
}

size_t ShadowMemory::size() const {
  size_t count = 0;
  for (const auto& [end, range] : ranges_) {
    for (const Log& log : range.logs) count += log.accesses.size();
  }
  return count;
}

}  // namespace accel::sim::internal
