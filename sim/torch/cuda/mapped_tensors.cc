#include "accel/sim/torch/cuda/mapped_tensors.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"

#include "accel/sim/host/host_buffer.h"
#include "accel/sim/host/pages.h"
#include "accel/sim/shims/cuda/capture.h"
#include "accel/sim/shims/cuda/device.h"
#include "accel/sim/shims/cuda/pinned_use.h"
#include "accel/sim/torch/cuda/cuda_front_end.h"
#include "accel/sim/torch/operators/boxed_values.h"
#include "accel/sim/torch/operators/refusals.h"
#include "accel/sim/torch/operators/tensor_values.h"

namespace accel::sim::internal {
namespace {

constinit thread_local std::span<const HostBuffer> mapped_buffers;

const HostBuffer* MappedBufferAround(int64_t address) {
  for (const HostBuffer& buffer : mapped_buffers) {
    const int64_t offset = address - AddressOf(buffer.base);
    if (offset >= 0 && offset < buffer.bytes) return &buffer;
  }
  return nullptr;
}

std::optional<HostBuffer> PinnedBufferOf(const at::Tensor& tensor) {
  // Every call comes here, and most storages say at once that they are a
  // device's.
  if (!tensor.is_cuda() || !tensor.has_storage() ||
      tensor.unsafeGetTensorImpl()->unsafe_storage().allocator() != nullptr)
    return std::nullopt;
  return cuda::TheMachine().host_memory().FindPinned(tensor.storage().data());
}

}  // namespace

void WithMappedTensors(c10::ArrayRef<c10::IValue> arguments,
                       absl::FunctionRef<void()> call) {
  std::vector<HostBuffer> buffers;
  c10::Device device = c10::kCUDA;
  for (const c10::IValue& value : arguments) {
    ForEachTensor(value, [&](const at::Tensor& tensor) {
      if (const std::optional<HostBuffer> buffer = PinnedBufferOf(tensor)) {
        buffers.push_back(*buffer);
        device = tensor.device();
      }
    });
  }
  if (buffers.empty()) return call();
  if (ValuesAreOff())
    RefuseWork("a device tensor over pinned memory, with values off");
  const StreamRef stream = CudaFrontEnd().CurrentStreamOn(device);
  if (cuda::IsCapturing(stream))
    RefuseWork("capturing a device tensor over pinned memory in a CUDA graph");
  const absl::Cleanup restore = [outer =
                                     std::exchange(mapped_buffers, buffers)] {
    mapped_buffers = outer;
  };
  cuda::RunOnPinned(stream, buffers, call);
}

bool IsMapped(const void* address) {
  return MappedBufferAround(AddressOf(address)) != nullptr;
}

void SubmitWithMappedTensors(StreamRef stream, const Operation& operation) {
  Streams& streams = cuda::TheMachine().streams();
  if (mapped_buffers.empty()) return streams.Submit(stream, operation);
  const auto on_host = std::ranges::stable_partition(
      operation.accesses, [](const Access& access) {
        return MappedBufferAround(access.region.begin) == nullptr;
      });
  Operation on_device = operation;
  on_device.accesses.remove_suffix(on_host.size());
  streams.Submit(stream, on_device);
  for (const Access& access : on_host)
    cuda::SubmitPinnedUse(stream, operation.name,
                          *MappedBufferAround(access.region.begin), access);
}

}  // namespace accel::sim::internal
