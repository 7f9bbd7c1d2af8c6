// A simulated device's memory is the host's, and a device can be the larger.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace accel::sim::internal {

// Of the machine, or of the control group that has the least to spare.
struct HostRoom {
  int64_t total_bytes;
  // What can still be used, less a margin in which to stop. It may be negative.
  int64_t spare_bytes;
};

// Empty if the system does not say. `root` stands for "/".
std::optional<HostRoom> ReadHostRoom(const std::string& root = "");

// Why a run is stopped. `cause` is a clause, such as "the run holds 9 GiB".
std::string OutOfHostRoom(const HostRoom& room, const std::string& cause);

// The bytes after `name` in a file of names and numbers, such as /proc/meminfo.
std::optional<int64_t> ReadBytesField(const std::string& path,
                                      const std::string& name);

}  // namespace accel::sim::internal
