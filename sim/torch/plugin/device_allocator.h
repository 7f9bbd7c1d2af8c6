// Simulated device memory, as LibTorch sees it.
#pragma once

#include <optional>

#include "c10/core/Allocator.h"
#include "c10/core/Stream.h"

#include "accel/sim/machine/machine.h"
#include "accel/sim/torch/operators/front_end.h"

namespace accel::sim::internal {

void RegisterAllocator(c10::DeviceType type, const Profile& profile);
// From now on, allocations heed PYTORCH_ALLOC_CONF and the calls that change
// it.
void FollowAllocatorConfig();
// As in PyTorch's statistics, where -1 is no limit.
int64_t MaxSplitSize();
// c10::GetAllocator does not know every vendor's.
c10::Allocator* AllocatorFor(c10::DeviceType type);

// These three are FrontEnd's AllocateCopy, BytesOf and Locate.
c10::DataPtr AllocateOn(SimDevice& device, size_t bytes,
                        const void* contents = nullptr);
char* BytesOnDevice(const c10::DataPtr& memory);
DeviceAddress LocateOnDevice(const c10::DataPtr& memory);

void RecordOnStream(const c10::DataPtr& memory, c10::Stream stream);

// Empty unless the address is in a live allocation of the running machine's.
std::optional<DeviceMemory> FindBlock(const void* address);

}  // namespace accel::sim::internal
