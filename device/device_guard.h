#pragma once

#include <utility>

#include "absl/status/statusor.h"

#include "accel/device/device.h"
#include "accel/device/device_backend.h"

namespace accel {

class DeviceGuard;
namespace internal {
// Fails, changing nothing, if `device`, of the back end's type, is not there.
inline absl::StatusOr<DeviceGuard> GuardDevice(DeviceBackend& backend,
                                               Device device);
}  // namespace internal

// Makes a device current on this thread until the guard is destroyed, which
// must happen on the same thread and before the back end goes. Never blocks.
class [[nodiscard]] DeviceGuard {
 public:
  DeviceGuard(DeviceGuard&& other) noexcept
      : backend_(std::exchange(other.backend_, nullptr)),
        previous_(other.previous_) {}
  DeviceGuard& operator=(DeviceGuard&&) = delete;
  ~DeviceGuard() {
    if (backend_ != nullptr) backend_->RestoreDevice(previous_);
  }

 private:
  friend absl::StatusOr<DeviceGuard> internal::GuardDevice(DeviceBackend&,
                                                           Device);

  DeviceGuard(DeviceBackend& backend, int previous)
      : backend_(&backend), previous_(previous) {}

  DeviceBackend* backend_;
  int previous_;
};

inline absl::StatusOr<DeviceGuard> internal::GuardDevice(DeviceBackend& backend,
                                                         Device device) {
  absl::StatusOr<int> index = ResolveIndex(backend, device);
  if (!index.ok()) return std::move(index).status();
  absl::StatusOr<int> previous = backend.ExchangeDevice(*index);
  if (!previous.ok()) return std::move(previous).status();
  return DeviceGuard(backend, *previous);
}

}  // namespace accel
