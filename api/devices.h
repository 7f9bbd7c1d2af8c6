// Choosing and managing devices. Part of accel/device/accel.h.
#pragma once

#include <cstdint>

#include "absl/status/statusor.h"

#include "accel/backends/default_registry.h"
#include "accel/device/device_guard.h"
#include "accel/device/placement.h"
#include "accel/device/selection.h"

namespace accel {

// Whether the type's devices can be used, and if not, why. Like everything
// that counts devices, it starts the vendor's driver but creates no context.
Availability GetAvailability(DeviceType type,
                             const Registry& registry = DefaultRegistry());

// Zero when unavailable.
int DeviceCount(DeviceType type, const Registry& registry = DefaultRegistry());

absl::StatusOr<BackendInfo> GetBackendInfo(
    DeviceType type, const Registry& registry = DefaultRegistry());

// The visible devices and the masks that chose them; see MaskForChild.
absl::StatusOr<Visibility> GetVisibility(
    DeviceType type, const Registry& registry = DefaultRegistry());

absl::StatusOr<DeviceProperties> GetProperties(
    Device device, const Registry& registry = DefaultRegistry());

absl::StatusOr<Capabilities> GetCapabilities(
    Device device, const Registry& registry = DefaultRegistry());

// FailedPrecondition, naming each capability that the device lacks.
absl::Status RequireCapabilities(Device device, Capabilities needed,
                                 const Registry& registry = DefaultRegistry());

absl::StatusOr<Selection> SelectDevices(
    const DeviceRequest& request = {},
    const Registry& registry = DefaultRegistry());

// This worker's share of what `request` selects; see PlaceWorker.
absl::StatusOr<Selection> SelectWorkerDevices(
    const DeviceRequest& request = {}, const WorkerOptions& options = {},
    const Registry& registry = DefaultRegistry());

// The first device that "auto" selects.
absl::StatusOr<Device> BestDevice(const Registry& registry = DefaultRegistry());

// The calling thread's current device of that type.
absl::StatusOr<Device> CurrentDevice(
    DeviceType type, const Registry& registry = DefaultRegistry());

// Keep the result: `device` is current only while it lives.
inline absl::StatusOr<DeviceGuard> MakeDeviceGuard(
    Device device, const Registry& registry = DefaultRegistry()) {
  const internal::BackendState* state =
      registry.internal_table().StateOf(device.type());
  if (state == nullptr)
    return internal::BackendTable::NotRegistered(device.type());
  return internal::GuardDevice(state->device(), device);
}

// Starts `device`, checks that it works, and makes it current on this thread.
// The second form also refuses a device that is not of type `expected`.
absl::Status SetUpDevice(Device device,
                         const Registry& registry = DefaultRegistry());
absl::Status SetUpDevice(DeviceType expected, Device device,
                         const Registry& registry = DefaultRegistry());

// Blocks for the device's work, then releases what caches can be released. It
// starts no device, and the device stays usable.
absl::Status TearDownDevice(Device device,
                            const Registry& registry = DefaultRegistry());

// Block until all work is done on one device, or on every device in use. A
// device that was never used is not started.
absl::Status Synchronize(Device device,
                         const Registry& registry = DefaultRegistry());
absl::Status SynchronizeAll(const Registry& registry = DefaultRegistry());

// Seeds the default generators of the CPU and of every available device.
absl::Status SeedAll(uint64_t seed,
                     const Registry& registry = DefaultRegistry());

}  // namespace accel
