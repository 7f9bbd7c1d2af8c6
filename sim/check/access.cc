#include "accel/sim/check/access.h"

#include <algorithm>
#include <tuple>

#include "absl/container/flat_hash_map.h"

namespace accel::sim::internal {
namespace {

constexpr size_t kShortLog = 64;
constexpr size_t kRecent = 4;

// On one stream, a later access finds every race that the same one earlier
// would.
bool Repeats(const Access& a, const Access& b) {
  return a.writes == b.writes && a.region == b.region;
}

}  // namespace

void AccessHistory::ForEachConflict(
    const Region& region, bool writes, const VectorClock& clock,
    absl::FunctionRef<void(const Access&)> visit) const {
  for (const Log& log : logs_) {
    for (auto access = log.accesses.rbegin();
         access != log.accesses.rend() && access->epoch > clock[log.stream];
         ++access) {
      if ((writes || access->writes) && Overlap(access->region, region)) {
        visit(*access);
        break;
      }
    }
  }
}

void AccessHistory::Add(const Access& access, const VectorClock& host) {
  auto log = std::ranges::find(logs_, access.stream, &Log::stream);
  if (log == logs_.end())
    log = logs_.insert(log, {access.stream, {}, kShortLog});
  std::vector<Access>& accesses = log->accesses;
  // A tight loop's repeats are dropped here, and the rest by Compact.
  const auto recent = accesses.end() - static_cast<ptrdiff_t>(
                                           std::min(accesses.size(), kRecent));
  const auto repeated = std::find_if(
      recent, accesses.end(),
      [&](const Access& earlier) { return Repeats(earlier, access); });
  if (repeated != accesses.end()) accesses.erase(repeated);
  if (accesses.size() >= log->compact_at) Compact(*log, host);
  accesses.push_back(access);
}

void AccessHistory::Compact(Log& log, const VectorClock& host) {
  absl::flat_hash_map<std::tuple<int64_t, int64_t, int64_t, bool>,
                      const Access*>
      latest;
  latest.reserve(log.accesses.size());
  for (auto access = log.accesses.rbegin(); access != log.accesses.rend();
       ++access) {
    const Region& region = access->region;
    const auto [entry, is_new] = latest.try_emplace(
        {region.begin, region.run, region.end(), access->writes}, &*access);
    if (!is_new && Repeats(*entry->second, *access)) access->epoch = 0;
  }
  std::erase_if(log.accesses, [done = host[log.stream]](const Access& access) {
    return access.epoch <= done;
  });
  log.compact_at = std::max(kShortLog, 2 * log.accesses.size());
}

void AccessHistory::Forget(int64_t begin, int64_t end,
                           const VectorClock& done) {
  for (Log& log : logs_) {
    std::erase_if(log.accesses, [&](const Access& access) {
      return access.epoch <= done[log.stream] && access.region.begin >= begin &&
             access.region.end() <= end;
    });
  }
}

}  // namespace accel::sim::internal
