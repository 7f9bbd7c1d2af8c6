#pragma once

#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/functional/function_ref.h"
#include "absl/types/span.h"

namespace accel::sim::internal {

// Where the elements that an index names lie, in bytes from the first of them.
class Offsets {
 public:
  // The least of `offsets` is 0.
  explicit Offsets(std::vector<int64_t> offsets);

  // Most accesses never meet another stream's, so sorting waits until here. Not
  // thread-safe.
  const std::vector<int64_t>& sorted() const;
  int64_t count() const { return count_; }
  int64_t greatest() const { return greatest_; }

 private:
  mutable std::vector<int64_t> offsets_;
  mutable bool is_sorted_ = false;
  const int64_t count_;
  const int64_t greatest_;
};

// The bytes that a strided tensor covers: runs of `run` bytes, repeated along
// each of `steps`. For an indexed access, that piece recurs at each of
// `offsets`.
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
  std::shared_ptr<const Offsets> offsets;

  // `strides` are in elements, and no size is 0.
  static Region Strided(int64_t begin, int64_t element_bytes,
                        absl::Span<const int64_t> sizes,
                        absl::Span<const int64_t> strides);

  // `piece`, moved by each of `offsets`. There is at least one.
  static Region Indexed(Region piece, std::vector<int64_t> offsets);

  // The pieces have no offsets of their own.
  void ForEachPiece(absl::FunctionRef<void(const Region&)> visit) const;
  // Gives the first byte of each run, in every piece.
  void ForEachRun(absl::FunctionRef<void(int64_t)> visit) const;

  // Just past the last byte.
  int64_t end() const {
    int64_t end = begin + run + (offsets ? offsets->greatest() : 0);
    for (const Step& step : steps) end += (step.count - 1) * step.stride;
    return end;
  }
  int64_t bytes() const {
    int64_t bytes = run * (offsets ? offsets->count() : 1);
    for (const Step& step : steps) bytes *= step.count;
    return bytes;
  }

  bool operator==(const Region&) const = default;
};

// Exact: interleaved regions that share no byte do not overlap.
bool Overlap(const Region& a, const Region& b);

}  // namespace accel::sim::internal
