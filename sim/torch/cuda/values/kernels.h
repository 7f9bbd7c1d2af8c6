// Values for the operators that the CPU lacks, or serves otherwise than CUDA.
// PyTorch's CUDA code has checked the call, so these check nothing.
#pragma once

#include <map>
#include <string_view>

#include "ATen/core/Generator.h"
#include "ATen/core/dispatch/Dispatcher.h"

#include "accel/sim/torch/cuda/values/philox.h"
#include "accel/sim/torch/cuda/values/precision.h"
#include "accel/sim/torch/operators/arguments_by_name.h"
#include "accel/sim/torch/operators/operator_facts.h"

namespace accel::sim::internal {

// All its tensors are on the CPU, over the device's memory.
struct ValueCall : ArgumentsByName {
  // The results of the CPU's own kernel.
  Tensors CallCpu() const { return CallAt(precision, op, facts, values()); }

  const c10::OperatorHandle& op;
  const OperatorFacts& facts;
  Precision precision;
  // As CUDA's code allocated them.
  Tensors results;
  // Undefined if the call draws nothing.
  at::Generator generator;
  PhiloxDraw draw;
};

// Returns what to copy into the results. One that it has filled in itself is
// undefined, or left off the end.
using ValueKernel = Tensors (*)(const ValueCall& call);

// Null if the CPU's own kernel will do.
ValueKernel ValueKernelFor(const c10::OperatorName& name);

// For a division or a remainder of integers.
Tensors IntegerQuotient(const ValueCall& call);

// By "mm.dtype" for one overload, or "mm" for them all.
using ValueKernels = std::map<std::string_view, ValueKernel>;
void AddAttentionKernels(ValueKernels& kernels);
void AddDistributionKernels(ValueKernels& kernels);
void AddProductKernels(ValueKernels& kernels);
void AddSyncBatchNormKernels(ValueKernels& kernels);

}  // namespace accel::sim::internal
