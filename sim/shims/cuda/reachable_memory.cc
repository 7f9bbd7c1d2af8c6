#include "accel/sim/shims/cuda/reachable_memory.h"

#include "accel/sim/shims/cuda/device.h"
#include "accel/sim/shims/cuda/errors.h"
#include "accel/sim/shims/cuda/pinned_use.h"
#include "accel/sim/shims/cuda/runtime.h"

namespace accel::sim::internal::cuda {

std::optional<DeviceMemory> ReachableMemory::AllocationAround(
    uint64_t address) const {
  for (const DeviceMemory& memory : captured_) {
    if (address - memory.range.begin <
        static_cast<uint64_t>(memory.range.bytes()))
      return memory;
  }
  const std::optional<DeviceMemory> memory = Find(address);
  if (memory && !memory->is_block &&
      (memory->is_between_blocks ||
       memory->segment.origin == DeviceSegment::Origin::kPooled))
    return std::nullopt;
  return memory;
}

std::optional<ptx::Buffer> ReachableMemory::BufferAround(uint64_t address) {
  if (const HostBuffer* const pinned = PinnedAround(pinned_, address)) {
    const auto begin = static_cast<uint64_t>(AddressOf(pinned->base));
    return ptx::Buffer{begin, begin + pinned->bytes, pinned->base};
  }
  const std::optional<DeviceMemory> memory = AllocationAround(address);
  if (!memory) return std::nullopt;
  const auto [begin, end] = memory->range;
  return ptx::Buffer{
      static_cast<uint64_t>(begin), static_cast<uint64_t>(end),
      TheMachine().remote_work().BytesAt(reinterpret_cast<void*>(begin))};
}

bool ReachableMemory::IsMapped(uint64_t address) {
  if (!TheMachine().host_memory().FindPinned(reinterpret_cast<void*>(address)))
    return Find(address).has_value();
  if (PinnedAround(pinned_, address) == nullptr)
    Refuse("a kernel's use of pinned memory that no argument points into");
  return true;
}

std::optional<DeviceMemory> ReachableMemory::Find(uint64_t address) const {
  const std::optional<DeviceMemory> memory =
      TheMachine().addresses().Find(reinterpret_cast<void*>(address));
  if (!memory || memory->segment.device == &device_ || memory->is_managed() ||
      TheRuntime().enabled_peers.Lock()->contains(
          {device_.device.index(), memory->segment.device->device.index()}))
    return memory;
  return std::nullopt;
}

}  // namespace accel::sim::internal::cuda
