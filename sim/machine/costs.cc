#include "accel/sim/machine/costs.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/time/time.h"

namespace accel::sim::internal {

absl::Status ValidateCosts(const CostModel& costs) {
  const auto sane = [](absl::Duration cost) {
    return cost >= absl::ZeroDuration() && cost <= absl::Hours(1);
  };
  if (!sane(costs.host_call) || !sane(costs.per_operator) ||
      !std::ranges::all_of(costs.operators, [&](const auto& entry) {
        return sane(entry.second);
      })) {
    return absl::InvalidArgumentError("each cost must be from zero to an hour");
  }
  for (const double bandwidth :
       {costs.device_bandwidth, costs.peer_bandwidth, costs.pinned_bandwidth,
        costs.pageable_bandwidth}) {
    if (!(bandwidth >= 1e3))
      return absl::InvalidArgumentError(
          absl::StrCat("a bandwidth of ", bandwidth,
                       " is too low; use 1000 bytes a second or more"));
  }
  return absl::OkStatus();
}

int64_t DurationOf(const Operation& operation, const CostModel& costs) {
  if (operation.duration) return *operation.duration;
  int64_t bytes = 0;
  for (const Access& access : operation.accesses)
    bytes += access.region.bytes();
  const auto at = [bytes](double bandwidth) {
    return static_cast<int64_t>(static_cast<double>(bytes) * 1e9 / bandwidth);
  };
  switch (operation.kind) {
    case Operation::Kind::kPeerCopy:
      return at(costs.peer_bandwidth) / 2;  // Both of its ends were counted.
    case Operation::Kind::kPinnedCopy:
      return at(costs.pinned_bandwidth);
    case Operation::Kind::kPageableCopy:
      return at(costs.pageable_bandwidth);
    case Operation::Kind::kCompute:
    case Operation::Kind::kSleep:
      break;
  }
  const auto named = costs.operators.find(operation.name);
  return named != costs.operators.end()
             ? absl::ToInt64Nanoseconds(named->second)
             : absl::ToInt64Nanoseconds(costs.per_operator) +
                   at(costs.device_bandwidth);
}

}  // namespace accel::sim::internal
