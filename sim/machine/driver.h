#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

#include "accel/device/environment.h"
#include "accel/sim/machine/caching_allocator.h"
#include "accel/sim/machine/machine_spec.h"

namespace accel::sim::internal {

class Driver;

// A visible device. The machine's lock guards what is not const or atomic.
struct SimDevice {
  Driver& driver;
  const Device device;
  const int physical_index;
  CachingAllocator allocator;
  std::atomic<bool> initialized = false;
  // The timeline's numbers, by stream id.
  std::map<int64_t, int> streams;
  // How many streams each priority's pool has handed out.
  std::map<int, int> pool_turns;
};

// One vendor's devices. Like a real driver it reads its masks once, when it is
// first asked anything. Thread-safe.
class Driver {
 public:
  Driver(VendorSpec spec, int64_t memory_bytes, bool primary,
         Environment environment, Timeline& timeline);

  const Profile& profile() const { return spec_.profile; }
  int64_t memory_bytes() const { return memory_bytes_; }
  // Whether LibTorch takes it for the process's accelerator.
  bool primary() const { return primary_; }

  int physical_count() const { return spec_.count; }
  // The same in every run.
  std::array<unsigned char, 16> UuidBytes(int physical_index) const;
  std::string Uuid(int physical_index) const;

  // Starts the driver.
  const std::vector<std::unique_ptr<SimDevice>>& devices() {
    if (!started()) Start();
    return devices_;
  }
  bool started() const { return started_.load(std::memory_order_acquire); }

  // Called in a forked child, where a driver that had started is of no use.
  void OnFork() { forked_ = started(); }
  bool forked() const { return forked_; }

  int64_t default_stream() const {
    return profile().has_default_stream ? 0 : profile().pool_streams;
  }
  bool IsStream(int64_t id) const;
  // Call with the machine's lock.
  absl::StatusOr<int64_t> NextPoolStream(SimDevice& device, int priority) const;

  // Set when LibTorch initialises the vendor, which starts no device.
  std::atomic<bool> allocator_ready = false;
  // The device whose generator the hook was first asked for.
  std::atomic<int> first_generator = -1;

 private:
  void Start();

  const VendorSpec spec_;
  const int64_t memory_bytes_;
  const bool primary_;
  const Environment environment_;
  Timeline& timeline_;
  std::once_flag start_once_;
  std::atomic<bool> started_ = false;
  bool forked_ = false;
  std::vector<std::unique_ptr<SimDevice>> devices_;
};

}  // namespace accel::sim::internal
