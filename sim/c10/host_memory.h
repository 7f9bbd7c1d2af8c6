// Pinned and pageable host memory on a simulated machine.
#pragma once

#include <cstdint>

#include "c10/core/Allocator.h"
#include "c10/core/Storage.h"

#include "accel/sim/host/host_watch.h"

namespace accel::sim::internal {

// Puts in a CPU allocator that, while a machine is running, gives each tensor
// pages of its own so that they can be watched. It has to be in place before
// any allocator that wraps the CPU's.
void InstallPageableAllocator();

// While one lives, this thread's CPU allocations are a device's results and
// scratch space: they are not watched, and none may exceed `limit`.
class DeviceScratchScope {
 public:
  explicit DeviceScratchScope(int64_t limit);
  ~DeviceScratchScope();

 private:
  int64_t outer_limit_;
};

// Also registers it as the type's host allocator.
c10::Allocator* PinnedAllocator(c10::DeviceType type);
bool IsPinned(const void* address);
// False for pinned memory that is reached through from_blob.
bool OwnsPinnedMemory(const c10::Storage& storage);

HostBuffer BufferOf(const c10::Storage& storage);

}  // namespace accel::sim::internal
