#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <vector>

#include "absl/functional/function_ref.h"

#include "accel/sim/check/access.h"
#include "accel/sim/check/access_index.h"
#include "accel/sim/check/vector_clock.h"

namespace accel::sim::internal {

// The past accesses that a later one could still race with, found by address.
//
// Addresses are grouped into disjoint ranges. An access that
// spans several ranges merges them, so each access is stored exactly once,
// however large it is.
class ShadowMemory {
 public:
  using Visitor = absl::FunctionRef<void(const Access&)>;

  // From now on, accesses with different stacks do not stand for each other, so
  // that a suppression of one hides no other.
  void TellPlacesApart() { tells_places_apart_ = true; }

  // Stores `access`. First it visits, for each stream, the latest conflicting
  // access that does not happen before `clock`. Accesses that happen before
  // `host` can race with nothing later, and may be dropped.
  void Add(const Access& access, const VectorClock& clock,
           const VectorClock& host, Visitor visit);
  // Only visits them.
  void VisitConflicts(const Access& access, const VectorClock& clock,
                      Visitor visit);

  // Drops the accesses that lie within [begin, end) and satisfy `predicate`.
  void EraseIf(int64_t begin, int64_t end,
               absl::FunctionRef<bool(const Access&)> predicate);

  // How many accesses are stored.
  size_t size() const;

 private:
  // One stream's accesses to one range, oldest first.
  struct Log {
    int stream;
    std::vector<Access> accesses;
    size_t compact_at;
    // Holds the first `indexed` positions. It is made only when scanning would
    // be slow, and dropped when accesses move.
    std::unique_ptr<AccessIndex> index;
    size_t indexed = 0;
    bool tells_places_apart = false;

    // Newest first, for as long as `visit` returns true.
    template <typename Visit>
    void ForEachConflict(const Access& access, const VectorClock& clock,
                         Visit visit);
    bool Repeats(const Access& a, const Access& b) const;
    void DropIndex();
    void Append(const Access& access, const VectorClock& host);
    void Compact(const VectorClock& host);
  };

  struct Range {
    int64_t begin;
    std::vector<Log> logs;

    Log& LogOf(int stream);
    void VisitConflicts(const Access& access, const VectorClock& clock,
                        Visitor visit);
    void Absorb(Range& other);
  };

  Range& RangeCovering(const Region& region);
  Range& MergeRangesUnder(const Region& region);

  // Keyed by the address just past each range.
  std::map<int64_t, Range> ranges_;
  bool tells_places_apart_ = false;
};

}  // namespace accel::sim::internal
