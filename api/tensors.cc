#include "accel/api/tensors.h"

#include "ATen/core/Tensor.h"
#include "absl/strings/str_cat.h"
#include "torch/nn/module.h"

#include "accel/api/devices.h"
#include "accel/base/status_macros.h"
#include "accel/device/torch/errors.h"
#include "accel/stream/internal/copy.h"
#include "accel/stream/internal/copy_hook.h"

namespace accel {

absl::StatusOr<at::Tensor> To(const at::Tensor& source, Device device,
                              CopyOptions options, const Registry& registry) {
  return internal::CopyTo(registry.internal_table(), source, device,
                          options.non_blocking);
}

absl::Status Copy(const at::Tensor& target, const at::Tensor& source,
                  CopyOptions options, const Registry& registry) {
  return internal::CopyInto(registry.internal_table(), target, source,
                            options.non_blocking);
}

absl::StatusOr<AsyncCopy> CopyAsync(const at::Tensor& source, Device device,
                                    const std::optional<Stream>& stream,
                                    const Registry& registry) {
  return internal::StartCopy(registry.internal_table(), source, device, stream);
}

absl::StatusOr<at::Tensor> PinMemory(const at::Tensor& source, Device device,
                                     const Registry& registry) {
  if (!source.defined() || !source.is_cpu() || source.layout() != c10::kStrided)
    return absl::InvalidArgumentError("only a dense CPU tensor can be pinned");
  ACCEL_RETURN_IF_ERROR(
      RequireCapabilities(device, {Capability::kPinnedMemory}, registry));
  ACCEL_ASSIGN_OR_RETURN(const internal::Located at,
                         registry.internal_table().Locate(device));
  return CatchTorchErrors([&] { return internal::Pinned(source, at); });
}

absl::Status RecordStream(const at::Tensor& tensor, const Stream& stream) {
  return internal::RecordUse(tensor, stream);
}

absl::Status InstallCopyPolicy() {
  return internal::InstallCopyHook(DefaultRegistry().internal_table());
}

absl::StatusOr<Prefetcher> PrefetchTensors(
    const std::vector<std::vector<at::Tensor>>& layers, Device device,
    const PrefetchOptions& options, const Registry& registry) {
  return internal::MakePrefetcher(registry.internal_table(), layers, device,
                                  options, /*in_place=*/false);
}

absl::StatusOr<Prefetcher> PrefetchModule(torch::nn::Module& module,
                                          Device device,
                                          const PrefetchOptions& options,
                                          const Registry& registry) {
  if (!module.parameters(/*recurse=*/false).empty() ||
      !module.buffers(/*recurse=*/false).empty()) {
    return absl::InvalidArgumentError(
        absl::StrCat(module.name(),
                     " holds parameters or buffers that belong to no child; "
                     "pass the container of its layers"));
  }
  std::vector<std::vector<at::Tensor>> layers;
  for (const auto& child : module.children()) {
    std::vector<at::Tensor>& tensors = layers.emplace_back(child->parameters());
    for (const at::Tensor& buffer : child->buffers()) tensors.push_back(buffer);
    // A layer may register an absent bias or statistic as an undefined tensor.
    std::erase_if(tensors,
                  [](const at::Tensor& tensor) { return !tensor.defined(); });
  }
  return internal::MakePrefetcher(registry.internal_table(), layers, device,
                                  options, /*in_place=*/true);
}

}  // namespace accel
