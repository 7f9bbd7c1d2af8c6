#pragma once

#include <cstddef>
#include <cstdint>

#include "c10/core/Device.h"

#include "accel/sim/machine/address_table.h"
#include "accel/sim/shims/cuda/errors.h"
#include "accel/sim/torch/operators/front_end.h"

namespace accel::sim::internal {

// Connects the operators to c10_cuda's own streams, allocators and generators.
FrontEnd& CudaFrontEnd();

// A host function may have yet to fill a pinned tensor, or to read it.
void FinishHostFunctionsBeforeCopy(StreamRef stream);

// Calls the stand-ins, and throws their failure as LibTorch would.
template <typename Call>
auto WithTorchErrors(Call call) {
  try {
    return call();
  } catch (const cuda::Failure& failure) {
    TORCH_CHECK(false, "CUDA error: ", cuda::WordsOf(failure), " (code ",
                failure.code(), ")");
  }
}

// From PyTorch's allocator, for the device's current stream.
c10::DataPtr AllocateBlock(SimDevice& device, size_t bytes);
// As RemoteWork::BytesAt. It throws if the memory is no device's.
char* DeviceBytes(const c10::DataPtr& memory, Contents contents);

// CUDA's generator is a seed and an offset. They seed the CPU's, so saving and
// restoring them works as on hardware, though the numbers are other ones.
at::Generator GeneratorAt(uint64_t seed, uint64_t offset);
inline constexpr uint64_t kOffsetOfOneDraw = 4;

// Starts LibTorch's CUDA back end, and from then on tells the machine of each
// block that the caching allocator hands out or takes back.
void WatchCachingAllocator();

// Counts an allocation, and throws c10::OutOfMemoryError if it must fail.
void CheckForFault(c10::Device device, size_t bytes);

}  // namespace accel::sim::internal
