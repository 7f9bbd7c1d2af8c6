// The signal handlers that turn a fault on a guarded page into a verdict.
#pragma once

#include <memory>

#include "accel/sim/host/host_touch.h"

namespace accel::sim::internal {

// What the handlers ask. Every call is made inside a signal handler.
class PageFaultDelegate {
 public:
  virtual ~PageFaultDelegate() = default;

  // If the touch is allowed, this also opens its page.
  virtual TouchVerdict Judge(const HostTouch& touch) = 0;
  // The allowed instruction has run, so its page can be guarded again.
  virtual void ClosePage(const void* address) = 0;
  // Reports a race, and lets the instruction through: for good, or as Judge
  // allows it.
  virtual TouchVerdict Report(const HostTouch& touch) = 0;
};

// Sends faults on protected pages to `delegate` for as long as it lives. Any
// other fault is the program's. //sim/shims/libc must be in the process.
void HandlePageFaults(std::weak_ptr<PageFaultDelegate> delegate);

// `is_helper_thread` says whether the calling thread is doing part of an
// operator that another thread called.
void RecognizeHelperThreads(bool (*is_helper_thread)());

}  // namespace accel::sim::internal
