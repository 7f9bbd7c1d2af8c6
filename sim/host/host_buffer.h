#pragma once

#include <cstdint>

namespace accel::sim::internal {

// The host allocation that one end of a copy lies in.
struct HostBuffer {
  char* base = nullptr;
  int64_t bytes = 0;
  // Whether it has whole pages to itself, so that they can be protected.
  bool own_pages = false;
};

}  // namespace accel::sim::internal
