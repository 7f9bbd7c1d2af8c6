#include "accel/sim/torch/cuda/operator_table.h"

#include <algorithm>
#include <initializer_list>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "ATen/core/dispatch/Dispatcher.h"
#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "torch/library.h"

#include "accel/sim/torch/cuda/capturable_operators.h"
#include "accel/sim/torch/cuda/cuda_front_end.h"
#include "accel/sim/torch/operators/cuda_operators.h"
#include "accel/sim/torch/operators/operators.h"
#include "accel/sim/torch/operators/operator_facts.h"
#include "accel/sim/torch/operators/refusals.h"
#include "accel/sim/machine/active_machine.h"
#include "accel/sim/torch/operators/copies.h"

namespace accel::sim::internal {
namespace {

using c10::DispatchKey;
using torch::CppFunction;

bool IsNamed(const c10::OperatorHandle& op,
             std::initializer_list<std::string_view> names) {
  return std::ranges::count(
             names, absl::StripPrefix(op.operator_name().name, "aten::")) > 0;
}

// PyTorch's own kernel allocates, once the machine is ready to hear of it.
class AllocatingKernel final : public c10::OperatorKernel {
 public:
  explicit AllocatingKernel(const c10::OperatorHandle& op)
      : original_(op.getComputedKernelForDispatchKey(DispatchKey::CUDA)),
        may_fail_(!op.schema().is_mutable()) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                  torch::jit::Stack* stack) {
    WatchCachingAllocator();
    const CallSite site(CaptureCallSite());
    original_.callBoxed(op, keys, stack);
    if (!may_fail_) return;
    const at::Tensor& result = stack->back().toTensor();
    CheckForFault(result.device(), result.storage().nbytes());
  }

 private:
  const c10::SafeKernelFunction original_;
  // A fault comes after the kernel, which is too late if it changed a tensor.
  const bool may_fail_;
};

template <DispatchKey kKey>
void CallKernelOf(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  op.callBoxedForDispatchKey(kKey, *stack);
}

void RefuseOperator(const c10::OperatorHandle& op,
                    torch::jit::Stack* /*stack*/) {
  RefuseWork(c10::toString(op.operator_name()),
             ", since it has only a CUDA kernel");
}

template <auto kFunction>
CppFunction Boxed() {
  return CppFunction::makeFromBoxedFunction<kFunction>();
}

// Nothing means that PyTorch's own kernel stays, since it launches nothing.
std::optional<CppFunction> DenseKernel(const c10::OperatorHandle& op) {
  const Implementation implementation = ImplementationOf(op);
  const bool has_own_kernel = op.hasKernelForDispatchKey(DispatchKey::CUDA);
  if (implementation == Implementation::kMetadataOnly ||
      IsNamed(op, {"record_stream", "_efficientzerotensor", "_fused_sdp_choice",
                   "_nested_tensor_from_mask", "_embedding_bag_backward"}))
    return std::nullopt;
  if (has_own_kernel && IsNamed(op, {"empty", "empty_strided", "resize_"}))
    return CppFunction::makeFromBoxedFunctor(
        std::make_unique<AllocatingKernel>(op));
  if (has_own_kernel && implementation == Implementation::kOnCpu &&
      (absl::StartsWith(op.operator_name().name, "aten::_to_sparse") ||
       IsNamed(op, {"_nested_from_padded"})))
    return Boxed<&RunOrCaptureOnParts>();
  // An operator that only the CPU has must fail, as on hardware.
  if (implementation == Implementation::kOnCpu &&
      (has_own_kernel || !op.hasKernelForDispatchKey(DispatchKey::CPU)))
    return CapturableCpuKernel(op);
  if (!has_own_kernel) return std::nullopt;
  if (op.hasKernelForDispatchKey(DispatchKey::CompositeExplicitAutograd))
    return Boxed<&CallKernelOf<DispatchKey::CompositeExplicitAutograd>>();
  if (op.hasKernelForDispatchKey(DispatchKey::CompositeImplicitAutograd))
    return Boxed<&CallKernelOf<DispatchKey::CompositeImplicitAutograd>>();
  return Boxed<&RefuseOperator>();
}

// Whether PyTorch's kernel for a sparse or nested tensor only moves or relabels
// its dense parts. It does that through the dispatcher.
bool OnlyHandlesParts(const c10::OperatorHandle& op) {
  const auto has_argument = [&op](const char* name) {
    return op.schema().argumentIndexWithName(name).has_value();
  };
  return IsMetadataOnly(op.schema()) || has_argument("device") ||
         has_argument("generator") ||
         IsNamed(op,
                 {"copy_", "copy_sparse_to_sparse_", "clone", "zeros", "_nnz",
                  "_dimI", "_dimV", "sparse_dim", "dense_dim", "is_coalesced",
                  "_coalesced_", "is_same_size", "resize_", "resize_as_sparse_",
                  "sparse_resize_", "sparse_resize_and_clear_",
                  "_nested_tensor_size", "_nested_tensor_strides",
                  "_nested_tensor_storage_offsets"});
}

std::optional<CppFunction> KernelForParts(const c10::OperatorHandle& op,
                                          DispatchKey key) {
  if (!op.hasKernelForDispatchKey(key) || OnlyHandlesParts(op))
    return std::nullopt;
  const DispatchKey on_cpu = c10::toRuntimePerBackendFunctionalityKey(
      c10::toFunctionalityKey(key), c10::BackendComponent::CPUBit);
  return op.hasKernelForDispatchKey(on_cpu) ? Boxed<&RunOrCaptureOnParts>()
                                            : Boxed<&RefuseOperator>();
}

}  // namespace

void ReplaceCudaOperators() {
  c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    const std::optional<c10::OperatorHandle> op =
        name.getNamespace() == "aten" ? dispatcher.findSchema(name)
                                      : std::nullopt;
    if (!op) continue;
    for (const DispatchKey key :
         {DispatchKey::CUDA, DispatchKey::SparseCUDA,
          DispatchKey::SparseCsrCUDA, DispatchKey::NestedTensorCUDA}) {
      if (std::optional<CppFunction> kernel = key == DispatchKey::CUDA
                                                  ? DenseKernel(*op)
                                                  : KernelForParts(*op, key))
        LibraryFor(key).impl(c10::toString(name).c_str(), *std::move(kernel));
    }
  }
  // The kernel that is registered last is the one that runs.
  torch::Library& dense = LibraryFor(DispatchKey::CUDA);
  RegisterCopyOperators(dense);
  RegisterFusedOperators(dense);
  RegisterAttentionOperators(dense);
  RegisterCudnnOperators(dense);
  RegisterSyncBatchNormOperators(dense);
  RegisterRnnOperators();
  // The rest of those are made of other operators.
  for (const std::string name :
       {"copy_", "native_dropout", "_fused_rms_norm_backward", "_cudnn_rnn",
        "_cudnn_rnn_backward", "_scaled_dot_product_flash_attention",
        "_scaled_dot_product_flash_attention_backward",
        "_scaled_dot_product_efficient_attention",
        "_scaled_dot_product_efficient_attention_backward",
        "_scaled_dot_product_cudnn_attention",
        "_scaled_dot_product_cudnn_attention_backward", "batch_norm_stats",
        "batch_norm_gather_stats", "batch_norm_gather_stats_with_counts",
        "batch_norm_elemt", "batch_norm_backward_reduce",
        "batch_norm_backward_elemt"})
    dense.impl(name.c_str(),
               CapturablePresentKernel(dispatcher.findSchemaOrThrow(
                   ("aten::" + name).c_str(), "")));
}

}  // namespace accel::sim::internal
