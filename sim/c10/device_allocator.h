// Simulated device memory, as LibTorch sees it.
#pragma once

#include <memory>

#include "c10/core/Allocator.h"
#include "c10/core/Stream.h"

#include "accel/sim/machine/machine.h"

namespace accel::sim::internal {

// What a device DataPtr owns.
struct DeviceAllocation {
  std::shared_ptr<Machine> machine;
  SimDevice* device;
  Block* block;
  char* data;
  // An operator's result stays where the CPU's kernel put it, and its block
  // only does the accounting.
  c10::DataPtr adopted;
  DeviceAllocation* older = nullptr;
  DeviceAllocation* newer = nullptr;
};

void RegisterAllocator(c10::DeviceType type, const Profile& profile);

// Both draw on the device's current stream, and throw c10::OutOfMemoryError.
c10::DataPtr AllocateOn(SimDevice& device, size_t bytes);
// Leaves `memory` as it was if it throws.
c10::DataPtr Adopt(SimDevice& device, c10::DataPtr& memory, size_t bytes);

// Null when the memory is no simulated device's.
const DeviceAllocation* FindAllocation(const c10::DataPtr& memory);
const DeviceAllocation* FindAllocation(const void* address);

void RecordOnStream(const c10::DataPtr& memory, c10::Stream stream);

}  // namespace accel::sim::internal
