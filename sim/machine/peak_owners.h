#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"

#include "accel/sim/report/stack.h"

namespace accel::sim::internal {

// Which stacks had allocated a device's memory when the most was in use.
class PeakOwners {
 public:
  // A stack may be null.
  using Shares = std::vector<std::pair<const Stack*, int64_t>>;

  // `bytes` is negative for a free.
  void Change(const Stack* stack, int64_t bytes) {
    Owner& owner = owners_[stack];
    owner = {owner.now + bytes, AtPeak(owner), peak_};
    now_ += bytes;
    peak_ = std::max(peak_, now_);
  }

  Shares AtPeak() const {
    Shares shares;
    for (const auto& [stack, owner] : owners_) {
      if (AtPeak(owner) > 0) shares.emplace_back(stack, AtPeak(owner));
    }
    return shares;
  }

 private:
  // A new peak visits no owner. One that has not changed since then still has
  // what it had at that peak.
  struct Owner {
    int64_t now = 0;
    int64_t at_peak = 0;
    int64_t peak_when_changed = 0;
  };

  int64_t AtPeak(const Owner& owner) const {
    return owner.peak_when_changed == peak_ ? owner.at_peak : owner.now;
  }

  absl::flat_hash_map<const Stack*, Owner> owners_;
  int64_t now_ = 0;
  int64_t peak_ = 0;
};

}  // namespace accel::sim::internal
