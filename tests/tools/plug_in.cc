// A racy library, for a program that knows nothing of LibTorch.
#include "ATen/core/Tensor.h"
#include "ATen/ops/ones.h"

// It uses a device as soon as it is loaded.
[[maybe_unused]] const at::Tensor* const kTotal = new at::Tensor(
    at::ones({4}, at::kCUDA).to(at::kCPU, /*non_blocking=*/true).sum());
