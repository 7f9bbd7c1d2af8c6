// Kernels that a vendor's plug-in brings, and that compute nothing.
#pragma once

#include <cstddef>

namespace c10 {
struct Storage;
}
namespace torch {
class Library;
}

namespace accel::sim::internal {

// Allocation, resizing and the like.
void RegisterStorageOperators(torch::Library& library);
// It keeps as many of the old bytes as fit.
void ResizeStorage(const c10::Storage& storage, size_t bytes);
// For CUDA's autograd key.
void RegisterRnnRefusal(torch::Library& library);
// For XPU's key, and for its autograd key.
void RegisterXpuLstm(torch::Library& library);
// A PrivateUse1 vendor must register this for itself.
void RegisterPrivateUseAutocast();

}  // namespace accel::sim::internal
