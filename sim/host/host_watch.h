#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "accel/sim/check/access.h"
#include "accel/sim/machine/timeline.h"
#include "accel/sim/report/hazard_log.h"

namespace accel::sim::internal {

// The host allocation that one end of a copy lies in.
struct HostBuffer {
  char* base = nullptr;
  int64_t bytes = 0;
  // Whether it has whole pages to itself, so that they can be protected.
  bool own_pages = false;
};

// What one instruction did.
struct HostTouch {
  const void* address;
  int bytes;
  bool writes;
};

// Watches host memory that copies in flight are using, until the host is known
// to have waited for them. Pages are protected, so any touch is seen, whether
// by an operator or through a pointer. Memory that shares its pages is compared
// with a snapshot instead. Regions here are absolute addresses.
class HostWatch {
 public:
  HostWatch(Timeline& timeline, HazardLog& hazards)
      : timeline_(timeline), hazards_(hazards) {}

  // Opens the buffer for the simulator's own copy, until the matching Close.
  void Open(const HostBuffer& buffer);
  void Close(const HostBuffer& buffer);
  // Between Open and Close. `guarded`: the allocator keeps the buffer, if it is
  // freed, until the copy is done.
  void AddCopy(const HostBuffer& buffer, const Access& access, bool guarded);

  // Call after each host wait.
  void RetireFinished();
  // The program frees the buffer. Returns the virtual time at which the guarded
  // copies end.
  int64_t Free(const void* base, CallSite site);
  void Clear();

  enum class Touch {
    kUnwatched,
    kAllowed,  // Other bytes of a protected page.
    kHazard,
  };
  Touch Classify(const HostTouch& touch) const;
  // Reports the copies that this touch conflicts with, and stops watching them.
  void Report(const HostTouch& touch, CallSite site);
  // Opens the page of an allowed touch, and closes it again.
  static void OpenPage(const void* address);
  void Reprotect(const void* address);

  // May be read without the machine's lock.
  bool idle() const {
    return watched_count_.load(std::memory_order_relaxed) == 0;
  }

 private:
  struct Copy {
    Access access;
    const void* buffer_base;
    bool guarded;
    int64_t end_time;
    std::string snapshot;
  };
  struct Watched {
    HostBuffer buffer;
    std::vector<Copy> copies;
    int open_count = 0;
  };
  using Buffers = std::map<const void*, Watched>;

  static bool Conflicts(const Copy& copy, const HostTouch& touch);
  void CompareSnapshot(const Copy& copy);
  const Watched* Containing(const void* address) const;
  // Sets the pages' protection from the copies, and forgets a buffer that has
  // none.
  void Refresh(const void* base);

  Timeline& timeline_;
  HazardLog& hazards_;
  Buffers watched_;
  std::atomic<size_t> watched_count_ = 0;
};

}  // namespace accel::sim::internal
