#include "accel/sim/host/host_room.h"

#include <algorithm>
#include <fstream>
#include <sstream>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

#include "accel/base/text.h"

namespace accel::sim::internal {
namespace {

// What one version of control groups calls things.
struct GroupFiles {
  const char* controller;
  const char* mount;
  const char* limit;
  const char* usage;
  const char* prefix_of_totals;
};
constexpr GroupFiles kGroupVersions[] = {
    {"", "/sys/fs/cgroup", "/memory.max", "/memory.current", ""},
    {"memory", "/sys/fs/cgroup/memory", "/memory.limit_in_bytes",
     "/memory.usage_in_bytes", "total_"}};

HostRoom RoomOf(int64_t total, int64_t available) {
  return {total, available - std::min(total / 20, int64_t{1} << 30)};
}

// Empty for a group with no limit.
std::optional<HostRoom> RoomOfGroup(const std::string& folder,
                                    const GroupFiles& files) {
  int64_t limit = 0, used = 0;
  if (!(std::ifstream(folder + files.limit) >> limit) ||
      !(std::ifstream(folder + files.usage) >> used))
    return std::nullopt;
  // The kernel drops cached files before it kills anything.
  for (const char* cached : {"active_file", "inactive_file"})
    used -= ReadBytesField(folder + "/memory.stat",
                           absl::StrCat(files.prefix_of_totals, cached))
                .value_or(0);
  return RoomOf(limit, limit - std::max<int64_t>(used, 0));
}

}  // namespace

std::optional<int64_t> ReadBytesField(const std::string& path,
                                      const std::string& name) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    std::string found, unit;
    int64_t number = 0;
    if (!line.starts_with(name)) continue;
    std::istringstream(line) >> found >> number >> unit;
    if (found == name) return unit == "kB" ? number << 10 : number;
  }
  return std::nullopt;
}

std::optional<HostRoom> ReadHostRoom(const std::string& root) {
  const auto of_machine = [&root](const char* name) {
    return ReadBytesField(root + "/proc/meminfo", name);
  };
  const std::optional<int64_t> total = of_machine("MemTotal:");
  const std::optional<int64_t> available = of_machine("MemAvailable:");
  if (!total || !available) return std::nullopt;
  HostRoom least =
      RoomOf(*total, *available + of_machine("SwapFree:").value_or(0));
  std::ifstream groups(root + "/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    const std::vector<std::string> parts =
        absl::StrSplit(line, absl::MaxSplits(':', 2));
    for (const GroupFiles& files : kGroupVersions) {
      if (parts.size() != 3 || parts[1] != files.controller) continue;
      // Any group above this one may have the limit.
      const std::string path = parts[2] + "/";
      for (size_t end = 0; (end = path.find('/', end)) != std::string::npos;
           ++end) {
        const std::optional<HostRoom> room = RoomOfGroup(
            absl::StrCat(root, files.mount, path.substr(0, end)), files);
        if (room && room->spare_bytes < least.spare_bytes) least = *room;
      }
    }
  }
  return least;
}

std::string OutOfHostRoom(const HostRoom& room, const std::string& cause) {
  return absl::StrCat(
      "stopped before the host runs out of its ",
      accel::internal::FormatBytes(room.total_bytes), " of memory: ", cause,
      ". A simulated device's tensors take the host's memory. Make the devices "
      "smaller with --memory, or compute only shapes with --values=off");
}

}  // namespace accel::sim::internal
