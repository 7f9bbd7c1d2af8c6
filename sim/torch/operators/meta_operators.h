// Finds the shapes of an operator's results, for --values=off.
#pragma once

#include "ATen/core/stack.h"

#include "accel/sim/torch/operators/operator_facts.h"

namespace accel::sim::internal {

// Replaces the arguments at the end of the stack, whose device tensors are meta
// tensors now, with the results. It throws if there is no meta kernel.
void RunMetaKernel(const c10::OperatorHandle& op, const OperatorFacts& facts,
                   torch::jit::Stack& stack);

}  // namespace accel::sim::internal
