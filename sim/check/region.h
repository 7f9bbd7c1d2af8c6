#pragma once

#include <cstdint>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "absl/types/span.h"

namespace accel::sim::internal {

// The bytes that a strided tensor covers: runs of `run` bytes, repeated along
// each of `steps`.
struct Region {
  struct Step {
    int64_t count;
    int64_t stride;

    bool operator==(const Step&) const = default;
  };

  int64_t begin = 0;
  int64_t run = 0;
  // Largest stride first.
  absl::InlinedVector<Step, 2> steps;

  // `strides` are in elements, and no size is 0.
  static Region Strided(int64_t begin, int64_t element_bytes,
                        absl::Span<const int64_t> sizes,
                        absl::Span<const int64_t> strides);

  // Just past the last byte.
  int64_t end() const {
    int64_t end = begin + run;
    for (const Step& step : steps) end += (step.count - 1) * step.stride;
    return end;
  }
  int64_t bytes() const {
    int64_t bytes = run;
    for (const Step& step : steps) bytes *= step.count;
    return bytes;
  }

  bool operator==(const Region&) const = default;
};

// Exact: interleaved regions that share no byte do not overlap.
bool Overlap(const Region& a, const Region& b);

}  // namespace accel::sim::internal
