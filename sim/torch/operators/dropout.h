#pragma once

#include "ATen/core/Generator.h"
#include "ATen/core/Tensor.h"
#include "ATen/ops/empty_like.h"

namespace accel::sim::internal {

// What dropout multiplies each element of a CPU tensor by, in at least float32.
inline at::Tensor DropoutFactors(const at::Tensor& input, double probability,
                                 const at::Generator& generator) {
  const c10::ScalarType type =
      c10::promoteTypes(c10::toRealValueType(input.scalar_type()), c10::kFloat);
  return at::empty_like(input, type)
      .uniform_(0, 1, generator)
      .ge_(probability)
      .mul_(probability == 1 ? 0 : 1 / (1 - probability));
}

}  // namespace accel::sim::internal
