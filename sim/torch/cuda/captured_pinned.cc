#include "accel/sim/torch/cuda/captured_pinned.h"

#include <functional>
#include <memory>
#include <string_view>

#include "ATen/core/CachingHostAllocator.h"
#include "c10/cuda/CUDAStream.h"
#include "torch/headeronly/version.h"

#include "accel/sim/shims/cuda/device.h"
#include "accel/sim/shims/cuda/replay.h"
#include "accel/sim/torch/operators/tensors.h"

namespace accel::sim::internal {
namespace {

using PinnedBlock = at::HostBlock<c10::cuda::CUDAStream>;

// Null unless the pinned allocator may hand its memory out again. From 2.11, it
// keeps what was allocated during a capture for the graph.
const PinnedBlock* ReusableBlockOf(const c10::DataPtr& memory) {
  static const c10::DeleterFnPtr deleter =
      at::getHostAllocator(c10::kCUDA)->allocate(0).get_deleter();
  const auto* const block = memory.cast_context<PinnedBlock>(deleter);
#if TORCH_VERSION_MAJOR > 2 || TORCH_VERSION_MINOR >= 11
  if (block != nullptr && block->was_allocated_during_stream_capture_)
    return nullptr;
#endif
  return block;
}

size_t HashOfBytes(const HostCopy& copy) {
  const Region& region = copy.access.region;
  size_t hash = 0;
  cuda::TheMachine().host_memory().WithUnguarded(copy, [&] {
    hash = std::hash<std::string_view>()({reinterpret_cast<char*>(region.begin),
                                          static_cast<size_t>(region.run)});
  });
  return hash;
}

}  // namespace

cuda::Runner CheckerOfPinned(const at::Tensor& pinned, Action action) {
  HostMemory& host = cuda::TheMachine().host_memory();
  const c10::Storage& storage = pinned.storage();
  HostCopy copy{*host.FindPinned(storage.data()), HostAccess(pinned, action)};
  copy.access.op = "aten::copy_";
  const PinnedBlock* const block = ReusableBlockOf(storage.data_ptr());
  const size_t hash =
      block != nullptr && action == Action::kReads ? HashOfBytes(copy) : 0;
  return [=, lifetime = host.LifetimeOf(copy.buffer),
          owner = storage.getWeakStorageImpl()](StreamRef on) {
    if (lifetime.expired())
      return cuda::ReportStalePinned(copy.access, on, /*is_released=*/true);
    // Its next owner may have come and gone.
    if (block != nullptr && owner.expired() &&
        (block->allocated_ ||
         (action == Action::kReads && HashOfBytes(copy) != hash)))
      cuda::ReportStalePinned(copy.access, on, /*is_released=*/false);
  };
}

}  // namespace accel::sim::internal
