// cuDNN and MIOpen keep what a recurrent layer's gradient needs only in
// training mode.
#include "ATen/Context.h"
#include "ATen/core/dispatch/Dispatcher.h"
#include "torch/library.h"

#include "accel/sim/torch/operators/operators.h"
#include "accel/sim/torch/plugin/plugin_operators.h"

namespace accel::sim::internal {
namespace {

void RunRnn(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const c10::FunctionSchema& schema = op.schema();
  const bool is_training =
      torch::jit::peek(*stack, schema.argumentIndexWithName("train").value(),
                       schema.arguments().size())
          .toBool();
  op.callBoxedForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd,
                             *stack);
  if (is_training || !at::globalContext().userEnabledCuDNN()) return;
  for (size_t i = 0; i < schema.returns().size(); ++i) {
    c10::IValue& result = torch::jit::peek(*stack, i, schema.returns().size());
    if (!result.toTensor().requires_grad()) continue;
    result.toTensor().register_hook([](const at::Tensor& /*gradient*/) {
      TORCH_CHECK(false,
                  "cudnn RNN backward can only be called in training mode");
    });
    // The program gets another tensor, since a gradient may stop at it.
    result = result.toTensor().clone();
  }
}

}  // namespace

void RegisterRnnRefusal(torch::Library& library) {
  for (const char* name :
       {"lstm.input", "lstm.data", "gru.input", "gru.data", "rnn_tanh.input",
        "rnn_tanh.data", "rnn_relu.input", "rnn_relu.data"})
    library.impl(name, Boxed<&RunRnn>());
}

}  // namespace accel::sim::internal
