// With gradients off, ATen's LSTM goes straight to oneDNN's code for XPU, which
// only an XPU build has.
#include "ATen/core/LegacyTypeDispatch.h"
#include "ATen/core/dispatch/Dispatcher.h"
#include "c10/core/GradMode.h"
#include "torch/library.h"

#include "accel/sim/torch/operators/operators.h"
#include "accel/sim/torch/plugin/plugin_operators.h"

namespace accel::sim::internal {
namespace {

void RunLstmByCells(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const auto run = [&] {
    op.callBoxedForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd,
                               *stack);
  };
  if (c10::GradMode::is_enabled()) return run();
  const at::AutoDispatchBelowADInplaceOrView records_nothing;
  const c10::AutoGradMode looks_like_training(true);
  run();
}

}  // namespace

void RegisterXpuLstm(torch::Library& library) {
  library.impl("lstm.input", Boxed<&RunLstmByCells>());
}

}  // namespace accel::sim::internal
