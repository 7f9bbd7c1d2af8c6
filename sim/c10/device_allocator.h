// Simulated device memory, as LibTorch sees it.
#pragma once

#include <memory>

#include "c10/core/Allocator.h"
#include "c10/core/Stream.h"

#include "accel/sim/kernels/front_end.h"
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

// These four are as FrontEnd describes them.
c10::DataPtr AllocateOn(SimDevice& device, size_t bytes);
c10::DataPtr AdoptOn(SimDevice& device, c10::DataPtr& memory, size_t bytes);
DeviceAddress LocateOnDevice(const c10::DataPtr& memory);
void RecordOnStream(const c10::DataPtr& memory, c10::Stream stream);

// Null when the memory is no simulated device's.
const DeviceAllocation* FindAllocation(const c10::DataPtr& memory);
const DeviceAllocation* FindAllocation(const void* address);

}  // namespace accel::sim::internal
