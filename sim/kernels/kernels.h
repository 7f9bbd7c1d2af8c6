// The kernels of a simulated device. Each function registers one family for a
// dispatch key; those registered first take precedence.
#pragma once

#include "c10/core/DispatchKey.h"

namespace torch {
class Library;
}

namespace accel::sim::internal {

// Allocation, resizing and the like.
void RegisterStorageKernels(torch::Library& library);
void RegisterCopyKernels(torch::Library& library);
// Operators that LibTorch picks for accelerators, and the CPU lacks.
void RegisterFusedKernels(torch::Library& library);
// These are differentiated through their parts, so register them for the
// autograd key as well.
void RegisterCompositeKernels(torch::Library& library);
// All other operators, through the CPU's kernels.
void RegisterCpuKernels(torch::Library& library, c10::DispatchKey key);

// For the sparse key: COO tensors can be made and taken apart, and no more.
void RegisterSparseKernels(torch::Library& library);

// What a PrivateUse1 vendor must register for itself.
void RegisterPrivateUseAutocast();

}  // namespace accel::sim::internal
