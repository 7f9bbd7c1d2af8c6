#include "accel/sim/host/host_room.h"

#include <filesystem>
#include <fstream>
#include <string>

#include "gtest/gtest.h"

namespace accel::sim::internal {
namespace {

constexpr int64_t kMiB = 1 << 20;

class Room : public ::testing::Test {
 protected:
  Room() {
    std::filesystem::remove_all(root_);
    Write("/proc/meminfo",
          "MemTotal:  33554432 kB\nMemFree: 1 kB\nMemAvailable: 8388608 kB\n"
          "SwapFree: 1048576 kB\n");
  }

  void Write(const std::string& path, const std::string& text) {
    std::filesystem::create_directories(
        std::filesystem::path(root_ + path).parent_path());
    std::ofstream(root_ + path) << text;
  }
  void Write(const std::string& path, int64_t bytes) {
    Write(path, std::to_string(bytes) + "\n");
  }

  const std::string root_ = ::testing::TempDir() + "/root";
};

TEST_F(Room, OfAMachineIsWhatIsAvailableAndItsSwapLessAMargin) {
  Write("/proc/self/cgroup", "0::/job\n");
  Write("/sys/fs/cgroup/job/memory.max", "max\n");
  Write("/sys/fs/cgroup/job/memory.current", kMiB);
  EXPECT_EQ(ReadHostRoom(root_).value().spare_bytes, 8192 * kMiB);
}

TEST_F(Room, IsThatOfTheTightestGroupAboveThisProcess) {
  Write("/proc/self/cgroup", "0::/job/step\n");
  Write("/sys/fs/cgroup/job/memory.max", 2000 * kMiB);
  Write("/sys/fs/cgroup/job/memory.current", 1500 * kMiB);
  Write("/sys/fs/cgroup/job/memory.stat",
        "inactive_file 209715200\nactive_file 104857600\n");
  const HostRoom room = ReadHostRoom(root_).value();
  EXPECT_EQ(room.total_bytes, 2000 * kMiB);
  EXPECT_EQ(room.spare_bytes, 700 * kMiB);
}

TEST_F(Room, OfAContainerOnTheFirstVersionIsAtTheRootOfItsMount) {
  Write("/proc/self/cgroup", "5:cpu:/docker/1\n4:memory:/docker/1\n");
  Write("/sys/fs/cgroup/memory/memory.limit_in_bytes", 1000 * kMiB);
  Write("/sys/fs/cgroup/memory/memory.usage_in_bytes", 990 * kMiB);
  EXPECT_EQ(ReadHostRoom(root_).value().spare_bytes, -40 * kMiB);
}

TEST_F(Room, IsUnknownWhereTheSystemDoesNotSay) {
  EXPECT_FALSE(ReadHostRoom(root_ + "/absent").has_value());
}

}  // namespace
}  // namespace accel::sim::internal
