#include "accel/sim/torch/cuda/mapped_tensors.h"

#include <functional>
#include <optional>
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

// Each has an entry for each mapped tensor of a call.
struct MappedTensors {
  std::vector<HostBuffer> buffers;
  std::vector<std::function<bool()>> is_freed;
};

constinit thread_local const MappedTensors* mapped = nullptr;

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
  MappedTensors found;
  c10::Device device = c10::kCUDA;
  for (const c10::IValue& value : arguments) {
    ForEachTensor(value, [&](const at::Tensor& tensor) {
      if (const std::optional<HostBuffer> buffer = PinnedBufferOf(tensor)) {
        found.buffers.push_back(*buffer);
        found.is_freed.push_back(WatchForFree(tensor.storage()));
        device = tensor.device();
      }
    });
  }
  if (found.buffers.empty()) return call();
  if (ValuesAreOff())
    RefuseWork("a device tensor over pinned memory, with values off");
  const StreamRef stream = CudaFrontEnd().CurrentStreamOn(device);
  if (cuda::IsCapturing(stream))
    RefuseWork("capturing a device tensor over pinned memory in a CUDA graph");
  const absl::Cleanup restore = [outer = std::exchange(mapped, &found)] {
    mapped = outer;
  };
  cuda::RunOnPinned(stream, found.buffers, call);
}

bool IsMapped(const void* address) {
  return mapped != nullptr &&
         cuda::PinnedAround(mapped->buffers, AddressOf(address)) != nullptr;
}

void SubmitWithMappedTensors(StreamRef stream, const Operation& operation) {
  Streams& streams = cuda::TheMachine().streams();
  if (mapped == nullptr) return streams.Submit(stream, operation);
  std::vector<Access> on_device;
  std::vector<HostCopy> host_ends(operation.host_ends.begin(),
                                  operation.host_ends.end());
  for (const Access& access : operation.accesses) {
    if (const HostBuffer* const buffer =
            cuda::PinnedAround(mapped->buffers, access.region.begin)) {
      host_ends.push_back(cuda::PinnedUse(*buffer, access));
      host_ends.back().is_freed =
          mapped->is_freed[buffer - mapped->buffers.data()];
    } else {
      on_device.push_back(access);
    }
  }
  Operation split = operation;
  split.accesses = absl::MakeSpan(on_device);
  split.host_ends = host_ends;
  streams.Submit(stream, split);
}

}  // namespace accel::sim::internal
