#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/functional/function_ref.h"

#include "accel/base/fork_safe_mutex.h"
#include "accel/sim/check/access.h"
#include "accel/sim/report/hazard.h"
#include "accel/sim/report/suppressions.h"
#include "accel/sim/report/wording.h"

namespace accel::sim::internal {

// A hazard, with what only the simulator's own reports need.
struct Finding {
  Hazard hazard;
  // Either may be null.
  const Stack* first_stack;
  const Stack* second_stack;
  // The line of each suppression that matches it.
  std::vector<int> suppressed_by;
};

// Collects hazards, and counts those that recur between the same two source
// lines as one. Thread-safe.
//
// Add is quick. Announce and Take resolve stacks, so they must not be called
// under the machine's lock or in a signal handler.
class HazardLog {
 public:
  using Listener = std::function<void(const Finding&)>;

  // `listener` may be null.
  explicit HazardLog(Listener listener);

  // Call this before the first Add.
  void SetSuppressions(std::vector<Suppression> suppressions) {
    suppressions_ = std::move(suppressions);
  }

  // Whether such a race has been announced, and a suppression matched it.
  bool IsKnownToBeSuppressed(const Race& race);

  std::shared_ptr<const UnresolvedHazard> Add(const Race& race,
                                              StreamNames names);
  std::shared_ptr<const UnresolvedHazard> Add(UnresolvedHazard hazard);

  bool needs_announcing() const {
    return needs_announcing_.load(std::memory_order_relaxed);
  }
  // Returns once the listener has heard of every hazard, each of them once.
  void Announce();

  // Returns the hazards that were added since the last call.
  std::vector<Finding> Take();
  // Drops every hazard, so that the listener hears of each again if it recurs.
  void Reset();

 private:
  using Origin = std::tuple<HazardKind, std::string_view, const Stack*,
                            std::string_view, const Stack*>;
  using Lines = std::tuple<HazardKind, std::string, std::string, std::string,
                           std::string, std::vector<int>>;
  using Pending = std::vector<std::shared_ptr<const UnresolvedHazard>>;

  struct Entry {
    std::shared_ptr<const UnresolvedHazard> hazard;
    int64_t count = 0;
  };

  using Maker = absl::FunctionRef<std::shared_ptr<const UnresolvedHazard>()>;

  // It calls `make` only for a new origin.
  std::shared_ptr<const UnresolvedHazard> Count(const Origin& origin,
                                                Maker make);
  static Lines LinesOf(const Finding& finding);
  Finding Resolve(const UnresolvedHazard& unresolved) const;

  const Listener listener_;
  std::vector<Suppression> suppressions_;
  std::atomic<bool> needs_announcing_ = false;

  accel::internal::ForkSafeMutex mutex_;
  std::vector<Entry> entries_ ABSL_GUARDED_BY(mutex_);
  // Positions in entries_.
  std::map<Origin, size_t> positions_ ABSL_GUARDED_BY(mutex_);
  Pending unannounced_ ABSL_GUARDED_BY(mutex_);
  // Whether a suppression matches depends on nothing else.
  std::set<std::tuple<HazardKind, const Stack*, const Stack*>> suppressed_
      ABSL_GUARDED_BY(mutex_);

  // Only announcers wait for this lock. It keeps their reports in order, and
  // makes an exiting thread wait for a report that another is still wording.
  accel::internal::ForkSafeMutex announcing_ ABSL_ACQUIRED_BEFORE(mutex_);
  std::set<Lines> announced_ ABSL_GUARDED_BY(announcing_);
};

}  // namespace accel::sim::internal
