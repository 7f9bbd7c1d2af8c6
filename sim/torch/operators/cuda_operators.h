// The further kernels that a CUDA build of LibTorch needs.
#pragma once

#include <vector>

namespace c10 {
struct IValue;
class OperatorHandle;
}  // namespace c10
namespace torch {
class Library;
}

namespace accel::sim::internal {

// A boxed kernel for an operator on sparse or nested tensors, or for one that
// is not ATen's. It runs the CPU's kernel.
void RunOnPartsOnCpu(const c10::OperatorHandle& op,
                     std::vector<c10::IValue>* stack);

void RegisterAttentionOperators(torch::Library& library);
void RegisterCudnnOperators(torch::Library& library);
void RegisterSyncBatchNormOperators(torch::Library& library);
// These go under more than one key.
void RegisterRnnOperators();

}  // namespace accel::sim::internal
