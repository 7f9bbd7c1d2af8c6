// The numbers that PyTorch's CUDA kernels draw, in the order of their
// addresses.
#pragma once

#include <cstdint>
#include <span>

namespace accel::sim::internal {

// Where a device's generator stood, and the most threads that a draw can use.
struct PhiloxDraw {
  uint64_t seed = 0;
  uint64_t offset = 0;
  int64_t resident_threads = 0;
};

enum class Distribution { kUniform, kNormal };

// Each is `shift + scale * x`. A uniform x is above 0, and at most 1.
template <typename Real>
void DrawReals(const PhiloxDraw& draw, Distribution distribution, double shift,
               double scale, std::span<Real> numbers);

// Each is at least `from`, and less than `to`.
void DrawIntegers(const PhiloxDraw& draw, int64_t from, int64_t to,
                  std::span<int64_t> numbers);

}  // namespace accel::sim::internal
