// The first of a back end's three interfaces: finding and choosing devices.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

#include "accel/device/capabilities.h"
#include "accel/device/device.h"
#include "accel/device/mask.h"

namespace accel {

struct Availability {
  enum class State {
    kAvailable,
    kNotBuilt,          // This LibTorch has no such back end.
    kLibraryNotLoaded,  // It has, but the library is not in this process.
    kNoDriver,
    kNoDevice,
    kHiddenByMask,
    kDisabled,
    kUnusable,  // A device is present, but does not work.
  };

  State state = State::kAvailable;
  // Why it is unavailable, and what to do about that. Safe to print.
  std::string reason;
  std::string remedy;

  bool available() const { return state == State::kAvailable; }
};

// "no_driver".
std::string_view AvailabilityStateName(Availability::State state);

// What the vendor does not report stays empty.
struct DeviceProperties {
  struct Version {
    int major = 0;
    int minor = 0;
    bool operator==(const Version&) const = default;
  };

  std::optional<std::string> name;
  std::optional<std::string> uuid;
  std::optional<int64_t> total_bytes;
  std::optional<int> processors;
  std::optional<int> warp_size;
  std::optional<bool> integrated;
  std::optional<Version> compute_capability;
};

// What stays the same for the life of a back end.
struct BackendInfo {
  DeviceType type = DeviceType::kCpu;
  // The type's name, except that it is "rocm" on ROCm.
  std::string vendor;
  // "nccl", "xccl", "cncl", "mccl" or "gloo".
  std::string collective_backend;
  bool simulated = false;
};

// Implementations are thread-safe and never throw. An `index` has been checked
// against DeviceCount(). The const methods may start the vendor's driver, but
// create no context on a device.
class DeviceBackend {
 public:
  virtual ~DeviceBackend() = default;

  virtual DeviceType type() const = 0;
  virtual BackendInfo info() const = 0;
  virtual Capabilities capabilities() const = 0;
  virtual Availability availability() const = 0;

  // Zero when unavailable.
  virtual int DeviceCount() const = 0;
  // How many devices the spec "auto" selects.
  virtual int AutoDeviceCount() const { return DeviceCount(); }
  // Lists exactly DeviceCount() devices.
  virtual Visibility visibility() const = 0;
  virtual absl::StatusOr<DeviceProperties> Properties(int index) const = 0;
  // The devices that this process has started.
  virtual std::vector<int> DevicesInUse() const = 0;

  // The current device belongs to the calling thread.
  virtual absl::StatusOr<int> CurrentDevice() const = 0;
  // Makes `index` current, and returns what was.
  virtual absl::StatusOr<int> ExchangeDevice(int index) = 0;
  // Goes back to an earlier device without creating a context on it.
  virtual void RestoreDevice(int index) = 0;

  // Starts the device, and fails if it does not work.
  virtual absl::Status Initialize(int index) = 0;
  // Blocks until all work on the device is done.
  virtual absl::Status Synchronize(int index) = 0;
  // Seeds the default generator of every device.
  virtual absl::Status Seed(uint64_t seed) = 0;
};

namespace internal {

// OK, or a FailedPrecondition error with the reason and the remedy.
absl::Status RequireAvailable(const DeviceBackend& backend);

// Why `device` is not one of the back end's `count`.
absl::Status WhyNotUsable(const DeviceBackend& backend, Device device,
                          int count);

// The index that `device` stands for: its own, or else the current one. Fails
// for a device that is not there. It must be of the back end's type.
inline absl::StatusOr<int> ResolveIndex(const DeviceBackend& backend,
                                        Device device) {
  const int count = backend.DeviceCount();
  if (device.index() >= 0 && device.index() < count) [[likely]]
    return device.index();
  if (!device.has_index() && count > 0) return backend.CurrentDevice();
  return WhyNotUsable(backend, device, count);
}

}  // namespace internal
}  // namespace accel
