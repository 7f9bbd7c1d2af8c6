// Serves ATen's operators on a simulated device with the CPU's kernels.
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "ATen/core/dispatch/Dispatcher.h"
#include "torch/library.h"

#include "accel/sim/torch/operators/operator_facts.h"
#include "accel/sim/torch/operators/operators.h"
#include "accel/sim/torch/operators/special_cases.h"
#include "accel/sim/torch/operators/three_step_operator.h"

namespace accel::sim::internal {
namespace {

template <c10::DispatchKey kKey>
void CallAsIs(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  op.redispatchBoxed(c10::DispatchKeySet(kKey), stack);
}

}  // namespace

void RegisterSparseOperators(torch::Library& library) {
  for (const std::string_view name : OperatorsOf(SpecialCase::kServesSparse)) {
    const std::string overload(name == "empty" ? "empty.memory_format" : name);
    library.impl(overload.c_str(),
                 Boxed<&CallAsIs<c10::DispatchKey::SparseCPU>>());
  }
}

// Only ATen's operators are served. A custom operator that has just a CPU
// kernel fails here, as it would on hardware.
void RegisterCpuOperators(torch::Library& library, c10::DispatchKey key) {
  c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    const std::optional<c10::OperatorHandle> op =
        name.getNamespace() == "aten" ? dispatcher.findSchema(name)
                                      : std::nullopt;
    if (!op || op->hasKernelForDispatchKey(key)) continue;
    const Implementation implementation = ImplementationOf(*op);
    if (implementation == Implementation::kNone) continue;
    library.impl(c10::toString(name).c_str(),
                 implementation == Implementation::kMetadataOnly
                     ? Boxed<&CallAsIs<c10::DispatchKey::CPU>>()
                     : torch::CppFunction::makeFromBoxedFunctor(
                           std::make_unique<ThreeStepOperator>(*op)));
  }
}

}  // namespace accel::sim::internal
