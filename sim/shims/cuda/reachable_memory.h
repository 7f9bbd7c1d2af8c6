#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "accel/sim/host/host_buffer.h"
#include "accel/sim/machine/address_table.h"
#include "accel/sim/ptx/launch.h"

namespace accel::sim::internal::cuda {

// The allocations that a kernel on one device can reach.
class ReachableMemory final : public ptx::GlobalMemory {
 public:
  // `pinned` has the host's buffers that the kernel was given. `captured` has
  // the allocations that it was given in a graph, which count though freed.
  explicit ReachableMemory(const SimDevice& device,
                           std::span<const HostBuffer> pinned = {},
                           std::span<const DeviceMemory> captured = {})
      : device_(device), pinned_(pinned), captured_(captured) {}

  std::optional<DeviceMemory> AllocationAround(uint64_t address) const;

  std::optional<ptx::Buffer> BufferAround(uint64_t address) override;
  bool IsMapped(uint64_t address) override;

 private:
  std::optional<DeviceMemory> Find(uint64_t address) const;

  const SimDevice& device_;
  const std::span<const HostBuffer> pinned_;
  const std::span<const DeviceMemory> captured_;
};

}  // namespace accel::sim::internal::cuda
