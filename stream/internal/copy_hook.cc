#include "accel/stream/internal/copy_hook.h"

#include "ATen/core/Tensor.h"
#include "ATen/ops/copy_ops.h"
#include "torch/library.h"

#include "accel/device/torch/convert.h"
#include "accel/device/torch/errors.h"
#include "accel/stream/internal/copy.h"

namespace accel::internal {
namespace {

const BackendTable* hooked_backends = nullptr;

// Devices that accel does not know are none of its business.
bool MustBlock(const at::Tensor& target, const at::Tensor& source) {
  return FromTorch(target.device()).ok() && FromTorch(source.device()).ok() &&
         ModeOf(*hooked_backends, target, source, /*may_stage=*/false) ==
             CopyMode::kBlocking;
}

at::Tensor& CopyUnderPolicy(c10::DispatchKeySet keys, at::Tensor& target,
                            const at::Tensor& source, bool non_blocking) {
  constexpr c10::DispatchKeySet kBelow(c10::DispatchKeySet::FULL_AFTER,
                                       c10::DispatchKey::BackendSelect);
  return at::_ops::copy_::redispatch(
      keys & kBelow, target, source,
      non_blocking && !MustBlock(target, source));
}

}  // namespace

// Tensor::to ends in copy_, and every call passes BackendSelect, where copy_
// has no kernel. So this sees all copies and displaces no vendor's.
absl::Status InstallCopyHook(const BackendTable& backends) {
  static const auto* const status = new absl::Status(CatchTorchErrors([&] {
    hooked_backends = &backends;
    static auto* const library =
        new torch::Library(torch::Library::IMPL, "aten",
                           c10::DispatchKey::BackendSelect, __FILE__, __LINE__);
    library->impl("copy_", TORCH_FN(CopyUnderPolicy));
  }));
  return *status;
}

}  // namespace accel::internal
