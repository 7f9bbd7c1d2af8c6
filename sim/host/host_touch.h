#pragma once

#include <algorithm>

#include "accel/sim/check/access.h"
#include "accel/sim/host/pages.h"

namespace accel::sim::internal {

// What the instruction that caused a page fault was about to do.
struct HostTouch {
  const void* address;
  // 0 for a read that may lie past the bytes that the program asked for.
  int bytes;
  bool writes;
  // Whether its thread is doing part of an operator that another called.
  bool is_of_helper = false;
};

// `buffer_base` is where the memory around the address begins.
inline Access AccessOf(const HostTouch& touch, const void* buffer_base) {
  // An access that crosses into this page faults at the page's first byte.
  // There is no telling how much of it lies here, so it counts as one byte.
  const bool may_straddle = AddressOf(touch.address) % PageBytes() == 0 &&
                            touch.address != buffer_base;
  return {
      {AddressOf(touch.address), may_straddle ? 1 : std::max(touch.bytes, 1)},
      touch.writes ? Action::kWrites : Action::kReads};
}

enum class TouchVerdict {
  // The page is not one that the simulator guards, or not any more.
  kUnguarded,
  // The page is guarded, and this one instruction may use it.
  kAllowed,
  // The page has been opened for more than one.
  kOpened,
  kRace,
};

}  // namespace accel::sim::internal
