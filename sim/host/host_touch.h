#pragma once

namespace accel::sim::internal {

// What the instruction that caused a page fault was about to do.
struct HostTouch {
  const void* address;
  int bytes;
  bool writes;
};

enum class TouchVerdict {
  // The page is not one that the simulator guards.
  kUnguarded,
  // The page is guarded, but for the sake of other bytes.
  kAllowed,
  kRace,
};

}  // namespace accel::sim::internal
