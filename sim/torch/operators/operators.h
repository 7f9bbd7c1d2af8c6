// The operators of a simulated device. Each function registers one family for a
// dispatch key.
#pragma once

#include <string>

#include "c10/core/DispatchKey.h"

namespace torch {
class Library;
}  // namespace torch

namespace accel::sim::internal {

// What is registered with it stays for the life of the process.
torch::Library& LibraryFor(c10::DispatchKey key,
                           const std::string& name_space = "aten");

// Operators that LibTorch picks for accelerators, and the CPU lacks.
void RegisterFusedOperators(torch::Library& library);
// These are differentiated through their parts, so register them for the
// autograd key as well.
void RegisterCompositeOperators(torch::Library& library);
// All operators that have no kernel for the key yet, through the CPU's kernels.
void RegisterCpuOperators(torch::Library& library, c10::DispatchKey key);

// For the sparse key: COO tensors can be made and taken apart, and no more.
void RegisterSparseOperators(torch::Library& library);

}  // namespace accel::sim::internal
