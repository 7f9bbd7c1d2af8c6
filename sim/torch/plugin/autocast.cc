// Autocast for PrivateUse1, by the lists that LibTorch publishes for vendors.
// torch_mlu and torch_musa register the same.
#include <initializer_list>

#include "ATen/autocast_mode.h"
#include "torch/library.h"

#include "accel/sim/torch/operators/operators.h"
#include "accel/sim/torch/plugin/plugin_operators.h"

namespace accel::sim::internal {
namespace {

using Policy = at::autocast::CastPolicy;

constexpr c10::DispatchKey kKey = c10::DispatchKey::AutocastPrivateUse1;
constexpr c10::DeviceType kVendor = c10::kPrivateUse1;

c10::ScalarType TypeFor(Policy policy, c10::ArrayRef<c10::IValue> arguments) {
  if (policy == Policy::fp32) return c10::kFloat;
  c10::ScalarType type = at::autocast::get_autocast_dtype(kVendor);
  if (policy != Policy::promote) return type;
  for (const c10::IValue& value : arguments) {
    if (value.isTensor())
      type = at::autocast::prioritize(type, value.toTensor(), kVendor);
    if (value.isTensorList())
      type = at::autocast::prioritize(
          type, at::TensorList(value.toTensorVector()), kVendor);
  }
  return type;
}

template <Policy kPolicy>
void CastAndCall(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(kKey);
  const size_t count = op.schema().arguments().size();
  const c10::ScalarType type =
      TypeFor(kPolicy, torch::jit::last(*stack, count));
  for (size_t i = 0; i < count; ++i) {
    c10::IValue& value = torch::jit::peek(*stack, i, count);
    if (value.isTensor())
      value = at::autocast::cached_cast(type, value.toTensor(), kVendor);
    if (value.isTensorList())
      value = at::autocast::cached_cast(
          type, at::TensorList(value.toTensorVector()), kVendor);
  }
  op.callBoxed(stack);
}

// A type that the program asked for stands.
void AskForFloat(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(kKey);
  const size_t count = op.schema().arguments().size();
  c10::IValue& type = torch::jit::peek(
      *stack, op.schema().argumentIndexWithName("dtype").value(), count);
  if (type.isNone() &&
      at::autocast::is_eligible(torch::jit::peek(*stack, 0, count).toTensor(),
                                kVendor))
    type = c10::kFloat;
  op.callBoxed(stack);
}

void RefuseUnsafeLoss(const c10::OperatorHandle& /*op*/,
                      torch::jit::Stack* /*stack*/) {
  TORCH_CHECK(false,
              "binary_cross_entropy is unsafe to autocast; use "
              "binary_cross_entropy_with_logits");
}

template <auto kKernel>
void Register(std::initializer_list<const char*> names) {
  for (const char* name : names) LibraryFor(kKey).impl(name, Boxed<kKernel>());
}

}  // namespace

void RegisterPrivateUseAutocast() {
  LibraryFor(kKey, "_").fallback(torch::CppFunction::makeFallthrough());
// NOLINTBEGIN(bugprone-suspicious-missing-comma): joined on purpose.
#define ACCEL_OPERATOR_NAME(name, ...) #name __VA_OPT__("." #__VA_ARGS__),
  Register<&CastAndCall<Policy::lower_precision_fp>>(
      {AT_FORALL_LOWER_PRECISION_FP(ACCEL_OPERATOR_NAME)});
  Register<&CastAndCall<Policy::fp32>>(
      {AT_FORALL_FP32(ACCEL_OPERATOR_NAME) "norm.Scalar",
       "norm.ScalarOpt_dim"});
  Register<&CastAndCall<Policy::promote>>(
      {AT_FORALL_PROMOTE(ACCEL_OPERATOR_NAME)});
  Register<&AskForFloat>({AT_FORALL_FP32_SET_OPT_DTYPE(ACCEL_OPERATOR_NAME)});
#undef ACCEL_OPERATOR_NAME
  // NOLINTEND(bugprone-suspicious-missing-comma)
  Register<&RefuseUnsafeLoss>({"binary_cross_entropy"});
}

}  // namespace accel::sim::internal
