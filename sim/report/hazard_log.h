#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "accel/sim/check/access.h"
#include "accel/sim/machine/timeline.h"
#include "accel/sim/machine/trace.h"
#include "accel/sim/report/hazard.h"

namespace accel::sim::internal {

// Words hazards, and folds those that recur between the same two places.
class HazardLog {
 public:
  using Listener = std::function<void(const Hazard&)>;

  // `trace` and `on_new_hazard` may be null.
  HazardLog(const Timeline& timeline, Trace* trace, Listener on_new_hazard);

  // `home` is the stream that the second access's memory was allocated on.
  void ReportOnDevice(const Access& first, const Access& second, int home);
  // `action` is the host's: "reads", "writes" or "frees". `site` may be null.
  void ReportOnHost(const Access& copy, std::string_view action, CallSite site);

  std::vector<Hazard> Take();

 private:
  using Key = std::tuple<HazardKind, CallSite, CallSite>;

  HazardAccess Describe(const Access& access);
  const std::string& Location(CallSite site);
  void Add(const Key& key, int lane, int64_t time,
           absl::FunctionRef<Hazard()> describe);

  const Timeline& timeline_;
  Trace* const trace_;
  const Listener on_new_hazard_;
  std::vector<Hazard> hazards_;
  // Positions in hazards_.
  std::map<Key, size_t> known_;
  std::map<CallSite, std::string> locations_;
};

}  // namespace accel::sim::internal
