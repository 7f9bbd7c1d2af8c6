// Memory statistics and caches. Part of accel/device/accel.h. Nothing here
// starts a device. CPU tensors are counted from the first call about the CPU.
#pragma once

#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"

#include "accel/api/devices.h"
#include "accel/backends/default_registry.h"
#include "accel/device/torch/errors.h"
#include "accel/memory/pinned_pool.h"
#include "accel/memory/stats.h"
#include "accel/memory/tracker.h"

namespace accel {
namespace internal {

inline bool IsOutOfMemory(const absl::Status& status) {
  return absl::IsResourceExhausted(status);
}

template <typename T>
bool IsOutOfMemory(const absl::StatusOr<T>& result) {
  return IsOutOfMemory(result.status());
}

}  // namespace internal

absl::StatusOr<MemoryStats> GetMemoryStats(
    Device device, const Registry& registry = DefaultRegistry());

// Free memory is unavailable until the device is in use.
absl::StatusOr<MemoryCapacity> GetMemoryCapacity(
    Device device, const Registry& registry = DefaultRegistry());

// The peaks start again at the current values.
absl::Status ResetPeakMemory(Device device,
                             const Registry& registry = DefaultRegistry());

// Resets LibTorch's own peak counters, but not the peaks that accel reports.
absl::StatusOr<MemoryScope> OpenMemoryScope(
    Device device, const Registry& registry = DefaultRegistry());

// Give cached device and pinned memory back, and may block. LibTorch releases
// the caches of all of a vendor's devices at once. Unimplemented where the
// vendor's library offers no way.
absl::Status ReleaseCaches(Device device,
                           const Registry& registry = DefaultRegistry());
absl::Status ReleaseAllCaches(const Registry& registry = DefaultRegistry());

// A pool of buffers that are pinned for `device`'s vendor.
absl::StatusOr<std::unique_ptr<PinnedPool>> NewPinnedPool(
    Device device, int64_t budget_bytes,
    const Registry& registry = DefaultRegistry());

// Calls `function`, which may throw or return a status. If it runs out of
// memory, blocks for the device, releases the caches, and calls it once more.
template <typename Function>
auto RetryOnOutOfMemory(Device device, Function function,
                        const Registry& registry = DefaultRegistry()) {
  auto result = CatchTorchErrors(function);
  if (!internal::IsOutOfMemory(result) ||
      !TearDownDevice(device, registry).ok())
    return result;
  return CatchTorchErrors(function);
}

}  // namespace accel
