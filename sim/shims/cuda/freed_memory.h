#pragma once

#include <cstdint>
#include <map>
#include <memory>

#include "accel/sim/check/access.h"
#include "accel/sim/shims/cuda/address_space.h"
#include "accel/sim/host/pages.h"

namespace accel::sim::internal::cuda {

// The freed blocks that a graph still uses. It keeps their fates up to date.
// Not thread-safe.
class FreedMemory {
 public:
  // With `may_be_reused`, only its release matters.
  void Add(AddressRange range, std::weak_ptr<MemoryFate> fate,
           bool may_be_reused);

  void NoteReused(AddressRange range, const Allocation& successor);
  void NoteReleased(AddressRange range);

 private:
  struct Block {
    int64_t end;
    std::weak_ptr<MemoryFate> fate;
  };
  // By their first bytes. Blocks in one may overlap.
  using Blocks = std::multimap<int64_t, Block>;

  // A graph has thousands of these, and they matter only at a release.
  Blocks shared_;
  // A correct program seldom has any.
  Blocks unshared_;
};

}  // namespace accel::sim::internal::cuda
