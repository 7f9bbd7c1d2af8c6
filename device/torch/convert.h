// Conversions between accel's devices and LibTorch's. Thread-safe; no driver is
// started, and whether the device exists is not checked.
#pragma once

#include "absl/status/statusor.h"
#include "c10/core/Device.h"

#include "accel/device/device.h"

namespace accel {

// MLU, MUSA and plug-in types that LibTorch does not know are PrivateUse1.
// Fails for an index that LibTorch would wrap around, or when another vendor
// has taken PrivateUse1.
absl::StatusOr<c10::Device> ToTorch(Device device);

// Fails for a type that is neither built in nor registered, such as meta.
absl::StatusOr<Device> FromTorch(c10::Device device);

namespace internal {

c10::DeviceType TorchType(DeviceType type);

}  // namespace internal
}  // namespace accel
