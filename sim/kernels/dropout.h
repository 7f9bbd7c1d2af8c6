#pragma once

#include "ATen/core/Generator.h"
#include "ATen/core/Tensor.h"
#include "ATen/ops/empty_like.h"

namespace accel::sim::internal {

// For each element of a CPU tensor, 1 in float32 if dropout keeps it, and else
// 0. This takes half the time of bernoulli_, which draws 64 bits for each.
inline at::Tensor DrawKept(const at::Tensor& like, double probability,
                           const at::Generator& generator) {
  return at::empty_like(like, c10::kFloat)
      .uniform_(0, 1, generator)
      .ge_(probability);
}

}  // namespace accel::sim::internal
