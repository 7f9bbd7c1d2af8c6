// The second of an operator's three steps.
#pragma once

#include <string_view>
#include <vector>

#include "ATen/core/stack.h"
#include "absl/functional/function_ref.h"

#include "accel/sim/torch/operators/footprint.h"
#include "accel/sim/torch/operators/operator_facts.h"

namespace accel::sim::internal {

// Runs the CPU's kernel on the device's tensors, in their own memory. It
// replaces the arguments on `stack` with the results, as device tensors, and
// adds those to `footprint`. If the device runs out of memory, no argument has
// changed.
void ExecuteOnCpu(const c10::OperatorHandle& op, const OperatorFacts& facts,
                  torch::jit::Stack& stack, Footprint& footprint);

// Any of them may be undefined.
using Tensors = std::vector<at::Tensor>;
using HostFunction =
    absl::FunctionRef<Tensors(const Tensors& reads, const Tensors& writes)>;

// All three steps, for an operator that the CPU has no kernel for. `compute` is
// given CPU tensors over the device's memory, and its results are moved to the
// device. Its scratch space takes no device memory. `name` must live as long as
// the process. With values off, `compute` is first given meta tensors, and may
// then be called again.
Tensors RunOnHost(std::string_view name, const Tensors& reads,
                  const Tensors& writes, HostFunction compute);

// The same, for a kernel that only reads, and may draw random numbers. If it
// `draws`, the seed is from the device's generator, and a backward pass can
// draw the same numbers from it. A failure leaves the generator as it was.
Tensors RunOnHostWithSeed(
    std::string_view name, const Tensors& reads, bool draws,
    absl::FunctionRef<Tensors(const Tensors& reads, int64_t seed)> compute);

}  // namespace accel::sim::internal
