#pragma once

#include <cstdint>

#include "accel/sim/host/pages.h"

namespace accel::sim::internal {

// The host allocation that one end of a copy lies in.
struct HostBuffer {
  char* base = nullptr;
  int64_t bytes = 0;
  // The pages that hold nothing but tensors, and so can be guarded. For memory
  // that the program allocated itself there are none, unless it has pinned it:
  // then they are the whole pages inside it.
  AddressRange arena;
  // Whether the program allocated it, and then pinned it.
  bool is_registered = false;

  bool is_guardable() const { return !arena.empty(); }
};

}  // namespace accel::sim::internal
