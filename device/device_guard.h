#pragma once

#include <utility>

#include "absl/status/statusor.h"

#include "accel/device/device.h"
#include "accel/device/device_backend.h"

namespace accel {

// Makes a device current on this thread until the guard is destroyed, which
// must happen on the same thread and before the back end goes. Never blocks.
class [[nodiscard]] DeviceGuard {
 public:
  // Fails, changing nothing, if `device` is not one of the back end's.
  static absl::StatusOr<DeviceGuard> Create(DeviceBackend& backend,
                                            Device device) {
    absl::StatusOr<int> index = ResolveIndex(backend, device);
    if (!index.ok()) return std::move(index).status();
    absl::StatusOr<int> previous = backend.ExchangeDevice(*index);
    if (!previous.ok()) return std::move(previous).status();
    return DeviceGuard(backend, *previous);
  }

  DeviceGuard(DeviceGuard&& other) noexcept
      : backend_(std::exchange(other.backend_, nullptr)),
        previous_(other.previous_) {}
  DeviceGuard& operator=(DeviceGuard&&) = delete;

  ~DeviceGuard() {
    if (backend_ != nullptr) backend_->RestoreDevice(previous_);
  }

 private:
  DeviceGuard(DeviceBackend& backend, int previous)
      : backend_(&backend), previous_(previous) {}

  DeviceBackend* backend_;
  int previous_;
};

}  // namespace accel
