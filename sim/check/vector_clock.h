#pragma once

#include <algorithm>
#include <cstdint>

#include "absl/container/inlined_vector.h"

namespace accel::sim::internal {

// For each stream, how many of its operations are known to come before.
class VectorClock {
 public:
  int64_t operator[](int stream) const {
    return static_cast<size_t>(stream) < epochs_.size() ? epochs_[stream] : 0;
  }

  int64_t Tick(int stream) {
    if (epochs_.size() <= static_cast<size_t>(stream))
      epochs_.resize(stream + 1);
    return ++epochs_[stream];
  }

  void Join(const VectorClock& other) {
    if (epochs_.size() < other.epochs_.size())
      epochs_.resize(other.epochs_.size());
    for (size_t i = 0; i < other.epochs_.size(); ++i)
      epochs_[i] = std::max(epochs_[i], other.epochs_[i]);
  }

  bool Covers(const VectorClock& other) const {
    for (int i = 0; i < std::ssize(other.epochs_); ++i) {
      if (other[i] > (*this)[i]) return false;
    }
    return true;
  }

  // Leaves only what both know.
  void Meet(const VectorClock& other) {
    for (int i = 0; i < std::ssize(epochs_); ++i)
      epochs_[i] = std::min(epochs_[i], other[i]);
  }

 private:
  absl::InlinedVector<int64_t, 6> epochs_;
};

}  // namespace accel::sim::internal
