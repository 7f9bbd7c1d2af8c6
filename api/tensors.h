// Copying tensors safely. Part of accel/device/accel.h; DecideCopy has the
// policy. After an error the source is as it was.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"

#include "accel/backends/default_registry.h"
#include "accel/stream/async_copy.h"
#include "accel/stream/prefetcher.h"

namespace accel {

struct CopyOptions {
  // Whether the copy may be left in flight where that is safe. LibTorch's
  // default is the opposite.
  bool non_blocking = true;
};

// `source` on `device`, like Tensor::to. With `non_blocking` it is as
// asynchronous as is safe: the result is ready for the current stream, and a
// pinned source must be left unchanged until that stream has been waited for.
// A result on the CPU is always complete.
absl::StatusOr<at::Tensor> To(const at::Tensor& source, Device device,
                              CopyOptions options = {},
                              const Registry& registry = DefaultRegistry());

// Like target.copy_(source): it broadcasts and converts. With `non_blocking`,
// pinned memory at either end must be left alone until the device's current
// stream has been waited for.
absl::Status Copy(const at::Tensor& target, const at::Tensor& source,
                  CopyOptions options = {},
                  const Registry& registry = DefaultRegistry());

// Starts a copy behind the work now on the source's current stream. It runs on
// `stream`, which must be the source device's, or for an upload the target's;
// by default, on a transfer stream that accel keeps. It blocks where the policy
// says so. The result is a new tensor, outside autograd.
absl::StatusOr<AsyncCopy> CopyAsync(
    const at::Tensor& source, Device device,
    const std::optional<Stream>& stream = std::nullopt,
    const Registry& registry = DefaultRegistry());

// `source`, a dense CPU tensor, in memory that is pinned for `device`: itself
// if it is so already, and otherwise a copy outside autograd. Unlike
// Tensor::pin_memory, it starts no other device.
absl::StatusOr<at::Tensor> PinMemory(
    const at::Tensor& source, Device device,
    const Registry& registry = DefaultRegistry());

// Tells the allocator that `stream` uses `tensor`, so that once freed its
// memory is not reused before that work is done.
absl::Status RecordStream(const at::Tensor& tensor, const Stream& stream);

// Applies the policy to every Tensor::to and copy_ in the process from now on:
// a non-blocking copy that is unsafe becomes a blocking one. Idempotent. Call
// it before other threads copy tensors.
absl::Status InstallCopyPolicy();

// A prefetcher of lists of CPU tensors, one list for each layer.
absl::StatusOr<Prefetcher> PrefetchTensors(
    const std::vector<std::vector<at::Tensor>>& layers, Device device,
    const PrefetchOptions& options = {},
    const Registry& registry = DefaultRegistry());

// A prefetcher whose layers are the children of a module on the CPU, such as a
// Sequential or ModuleList. While a layer is acquired, its parameters and
// buffers are on the device. The module must hold none of its own.
absl::StatusOr<Prefetcher> PrefetchModule(
    torch::nn::Module& module, Device device,
    const PrefetchOptions& options = {},
    const Registry& registry = DefaultRegistry());

}  // namespace accel
