#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"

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
  void Hazard(int lane, std::string_view name, std::string report,
              int64_t time);

  absl::Status Write(const std::string& path) const;

 private:
  // Each is one event's JSON.
  std::vector<std::string> events_;
  int64_t arrows_ = 0;
};

}  // namespace accel::sim::internal
