#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"

#include "accel/sim/report/wording.h"

namespace accel::sim::internal {

// Collects a timeline, and writes it as Chrome trace JSON. Times are virtual
// nanoseconds, and a lane is a stream's number or kHostLane.
class Trace {
 public:
  static constexpr int kHostLane = -1;

  void NameLane(int lane, std::string name);
  void Slice(int lane, std::string_view name, std::string_view category,
             int64_t start, int64_t end);
  void Arrow(int from_lane, int64_t from_time, int to_lane, int64_t to_time);
  void Memory(std::string_view device, int64_t time, int64_t allocated,
              int64_t reserved);
  void Hazard(int lane, int64_t time,
              std::shared_ptr<const UnresolvedHazard> hazard);

  // This resolves the hazards' stacks; see Stack::frames.
  absl::Status Write(const std::string& path) const;

 private:
  struct HazardEvent {
    int lane;
    int64_t time;
    std::shared_ptr<const UnresolvedHazard> hazard;
  };

  // Each is one event's JSON.
  std::vector<std::string> events_;
  std::vector<HazardEvent> hazards_;
  int64_t arrows_ = 0;
};

}  // namespace accel::sim::internal
