// Decides, for each ATen operator, how a simulated device runs it.
#include <algorithm>
#include <memory>
#include <string_view>

#include "torch/library.h"

#include "accel/sim/kernels/cpu_call.h"
#include "accel/sim/kernels/kernels.h"

namespace accel::sim::internal {
namespace {

using Role = OperatorFacts::Role;
using HostWait = OperatorFacts::HostWait;
using Indexing = OperatorFacts::Indexing;

bool IsOneOf(std::string_view name,
             std::initializer_list<std::string_view> names) {
  return std::ranges::count(names, name) > 0;
}

std::string_view ShortName(const c10::FunctionSchema& schema) {
  return std::string_view(schema.name()).substr(sizeof("aten::") - 1);
}

// Composite operators run as they are, as on hardware, except for these. They
// branch on the device type, or call a kernel without the dispatcher; embedding
// is here so that only the rows it names count as read.
bool RunsWholeOnCpu(std::string_view name) {
  return IsOneOf(name, {"convolution", "_convolution", "convolution_backward",
                        "_batch_norm_no_update", "mode", "embedding"});
}

// The CPU's kernel for these reads no data, and suits any device.
bool IsMetadataOnly(const c10::FunctionSchema& schema) {
  const auto is_view = [](const c10::Argument& result) {
    return result.alias_info() != nullptr && !result.alias_info()->isWrite();
  };
  return std::ranges::any_of(schema.returns(), is_view) ||
         IsOneOf(ShortName(schema), {"set_", "is_set_to"});
}

Role RoleOf(std::string_view op, const c10::Argument& argument) {
  if (argument.alias_info() != nullptr && argument.alias_info()->isWrite())
    return Role::kWrites;
  if (IsOneOf(op, {"native_batch_norm", "batch_norm_update_stats"}) &&
      IsOneOf(argument.name(), {"running_mean", "running_var"}))
    return Role::kWritesInTraining;
  const bool is_index_list =
      *argument.type() == *c10::ListType::ofOptionalTensors();
  if (is_index_list ||
      IsOneOf(argument.name(), {"input_lengths", "target_lengths"}))
    return Role::kReadsAnywhere;
  return Role::kReads;
}

HostWait HostWaitOf(std::string_view name, const c10::OperatorHandle& op) {
  if (IsOneOf(name, {"index", "_index_put_impl_"})) return HostWait::kWithMask;
  if (name == "repeat_interleave") return HostWait::kWithoutOutputSize;
  const auto is_number = [](const c10::Argument& result) {
    return result.type()->isSubtypeOf(*c10::NumberType::get()) ||
           result.type()->kind() == c10::BoolType::Kind;
  };
  if (name != "_fused_sdp_choice" &&
      std::ranges::any_of(op.schema().returns(), is_number))
    return HostWait::kForResult;
  return op.hasTag(at::Tag::dynamic_output_shape) ? HostWait::kForSize
                                                  : HostWait::kNever;
}

Indexing IndexingOf(std::string_view name) {
  if (IsOneOf(name, {"index_select", "index_copy_", "index_add_", "index_fill_",
                     "index_reduce_"}))
    return Indexing::kDimAndIndex;
  if (IsOneOf(name, {"index", "_index_put_impl_"})) return Indexing::kIndexList;
  return name == "embedding" ? Indexing::kRows : Indexing::kNone;
}

class CpuKernel final : public c10::OperatorKernel {
 public:
  explicit CpuKernel(const c10::OperatorHandle& op) {
    const std::string_view name = ShortName(op.schema());
    facts_.name = op.schema().name();
    for (const c10::Argument& argument : op.schema().arguments()) {
      if (argument.name() == "training")
        facts_.training_flag = facts_.roles.size();
      const bool is_value = IsOneOf(argument.name(), {"value", "values"}) &&
                            argument.type()->kind() == c10::TensorType::Kind;
      if (is_value &&
          IsOneOf(name, {"fill_", "_index_put_impl_", "index_fill_"}))
        facts_.scalar_value = facts_.roles.size();
      facts_.roles.push_back(RoleOf(name, argument));
      facts_.is_generator.push_back(argument.name() == "generator");
    }
    facts_.host_wait = HostWaitOf(name, op);
    facts_.indexing = IndexingOf(name);
  }

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet /*keys*/,
                  torch::jit::Stack* stack) {
    CallOnCpu(facts_, op, *stack);
  }

 private:
  OperatorFacts facts_;
};

template <c10::DispatchKey kKey>
void CallAsIs(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  op.redispatchBoxed(c10::DispatchKeySet(kKey), stack);
}

}  // namespace

void RegisterSparseKernels(torch::Library& library) {
  for (const char* name :
       {"empty.memory_format", "_sparse_coo_tensor_with_dims",
        "_sparse_coo_tensor_with_dims_and_tensors", "_indices", "_values",
        "indices", "values", "_nnz", "sparse_dim", "dense_dim", "is_coalesced",
        "_coalesced_"}) {
    library.impl(name, torch::CppFunction::makeFromBoxedFunction<
                           &CallAsIs<c10::DispatchKey::SparseCPU>>());
  }
}

// Only ATen's: a custom operator with just a CPU kernel fails here as it would
// on hardware.
void RegisterCpuKernels(torch::Library& library, c10::DispatchKey key) {
  c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    const std::optional<c10::OperatorHandle> op =
        name.getNamespace() == "aten" ? dispatcher.findSchema(name)
                                      : std::nullopt;
    if (!op || op->hasKernelForDispatchKey(key)) continue;
    if (!op->hasKernelForDispatchKey(c10::DispatchKey::CPU) &&
        !RunsWholeOnCpu(ShortName(op->schema())))
      continue;
    library.impl(c10::toString(name).c_str(),
                 IsMetadataOnly(op->schema())
                     ? torch::CppFunction::makeFromBoxedFunction<
                           &CallAsIs<c10::DispatchKey::CPU>>()
                     : torch::CppFunction::makeFromBoxedFunctor(
                           std::make_unique<CpuKernel>(*op)));
  }
}

}  // namespace accel::sim::internal
