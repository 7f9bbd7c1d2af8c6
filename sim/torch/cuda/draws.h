// CUDA's generator is a seed and an offset. values/distributions.cc turns them
// into a GPU's numbers. For any other draw they seed a CPU generator.
#pragma once

#include <cstdint>

#include "ATen/core/Generator.h"
#include "ATen/cuda/PhiloxCudaState.h"

#include "accel/sim/torch/cuda/values/philox.h"

namespace accel::sim::internal {

inline constexpr uint64_t kOffsetOfOneDraw = 4;

// Where the device's generator stands. It then moves on by `offset`.
at::PhiloxCudaState Draw(at::Generator on_device, uint64_t offset);

// A captured draw is read from the device's memory, where PyTorch writes it
// before each replay.
PhiloxDraw Resolve(const at::PhiloxCudaState& draw, c10::Device device);

// A CPU generator.
at::Generator GeneratorOf(const PhiloxDraw& draw);

// As each capture begins, PyTorch 2.11 clears the generator's seed and offset
// on the capturing stream, and orders no replay after that. No program could
// mend this, so it is not reported.
void ForgetWritesToGenerator();

}  // namespace accel::sim::internal
