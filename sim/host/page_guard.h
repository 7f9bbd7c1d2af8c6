#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "accel/sim/host/host_buffer.h"

namespace accel::sim::internal {

// Protects the pages under ranges of host memory, so that touching them faults.
// It passes over any buffer that shares its pages with other data.
class PageGuard {
 public:
  struct Range {
    int64_t begin;
    int64_t end;
    // If so, only writes fault.
    bool readable;
  };

  // Replaces the buffer's guarded ranges. With none, it is no longer guarded.
  void Guard(const HostBuffer& buffer, std::vector<Range> ranges);

  // Lifts the buffer's protection until the matching Resume. Calls may nest.
  void Suspend(const HostBuffer& buffer);
  void Resume(const HostBuffer& buffer);

  // The guarded buffer whose pages hold `address`.
  std::optional<HostBuffer> BufferAt(const void* address) const;

  // These let one instruction through a guarded page, and then guard it again.
  static void OpenPage(const void* address);
  void ClosePage(const void* address);

 private:
  struct Guarded {
    HostBuffer buffer;
    std::vector<Range> ranges;
    int suspensions = 0;
  };

  Guarded& Entry(const HostBuffer& buffer);
  // Brings the pages' protection up to date. It erases an entry that is idle.
  void Apply(const Guarded& guarded);

  std::map<const void*, Guarded> by_base_;
};

}  // namespace accel::sim::internal
