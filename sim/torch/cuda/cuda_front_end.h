#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

#include "c10/core/Device.h"
#include "c10/core/Storage.h"
#include "c10/util/Exception.h"

#include "accel/sim/machine/address_table.h"
#include "accel/sim/shims/cuda/errors.h"
#include "accel/sim/torch/operators/front_end.h"

namespace accel::sim::internal {

// Connects the operators to c10_cuda's own streams, allocators and generators.
FrontEnd& CudaFrontEnd();

// A host function may have yet to fill a pinned tensor, or to read it.
void FinishHostFunctionsBeforeCopy(StreamRef stream);

// The result says whether the storage has let go of its present memory.
std::function<bool()> WatchForFree(const c10::Storage& storage);

[[noreturn]] void ThrowCudaError(const cuda::Failure& failure);

// Calls the stand-ins, and throws their failure as LibTorch would.
template <typename Call>
auto WithTorchErrors(Call call) {
  try {
    return call();
  } catch (const cuda::Failure& failure) {
    ThrowCudaError(failure);
  }
}

// From PyTorch's allocator, for the device's current stream.
c10::DataPtr AllocateBlock(SimDevice& device, size_t bytes);
// As RemoteWork::BytesAt. It throws if the memory is no device's.
char* DeviceBytes(const c10::DataPtr& memory, Contents contents);

// The dispatcher warns when a kernel is replaced, and the CPU's kernels repeat
// the warnings of CUDA's code.
class NoWarningsScope final : c10::WarningHandler {
  void process(const c10::Warning& /*warning*/) override {}

  c10::WarningUtils::WarningHandlerGuard guard_{this};
};

// While one lives, this thread's operators wait without telling
// set_sync_debug_mode or the callbacks of a trace.
class SilentWaitsScope {
 public:
  SilentWaitsScope();
  SilentWaitsScope(const SilentWaitsScope&) = delete;
  SilentWaitsScope& operator=(const SilentWaitsScope&) = delete;
  ~SilentWaitsScope();

 private:
  const bool outer_;
};

// Starts LibTorch's CUDA back end, and from then on tells the machine of each
// block that the caching allocator hands out or takes back.
void WatchCachingAllocator();

// Counts an allocation, and throws c10::OutOfMemoryError if it must fail.
void CheckForFault(c10::Device device, size_t bytes);

}  // namespace accel::sim::internal
