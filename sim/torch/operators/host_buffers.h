// The host allocations behind CPU tensors.
#pragma once

#include <cstdint>

#include "c10/core/Storage.h"

#include "accel/sim/host/host_buffer.h"

namespace accel::sim::internal {

// Installs a CPU allocator whose memory can be guarded. Call it before any
// other allocator wraps the CPU's.
void InstallPageableAllocator();

// While one lives, this thread's CPU allocations are a device's results and
// scratch space. They cannot be guarded, and none may exceed `limit`.
class DeviceScratchScope {
 public:
  explicit DeviceScratchScope(int64_t limit);
  ~DeviceScratchScope();

 private:
  int64_t outer_limit_;
};

// A kernel is about to fill this much memory. If the host cannot hold it, the
// process is stopped now; simulate watches for slower growth.
enum class Filled { kScratch, kOfDevice };
void StopIfHostLacks(int64_t bytes, Filled filled);

bool IsPinned(const void* address);
HostBuffer BufferOf(const c10::Storage& storage);

}  // namespace accel::sim::internal
