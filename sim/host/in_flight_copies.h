#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <thread>
#include <tuple>
#include <utility>
#include <vector>

#include "accel/sim/check/access.h"
#include "accel/sim/check/access_index.h"
#include "accel/sim/check/vector_clock.h"
#include "accel/sim/host/host_buffer.h"
#include "accel/sim/host/pages.h"

namespace accel::sim::internal {

// The host's end of an asynchronous copy.
struct HostCopy {
  HostBuffer buffer;
  Access access;
  // Whether the allocator keeps the buffer until the copy is done, should the
  // program free it first.
  bool survives_free = false;
  // Set where the machine does not see the program free the buffer. It says
  // whether the program has, and is called under the machine's lock.
  std::function<bool()> is_freed;

  // False if a host function that comes before it may yet change its bytes.
  bool takes_snapshot = true;

  // HostWatch sets the rest. A copy has a claim on pages, and a snapshot of the
  // bytes that lie outside those.
  AddressRange guarded;
  bool guards_reads = false;
  std::string snapshot;
  // Among all copies, counting from 1.
  int64_t number = 0;
  // The stacks of the host's accesses that have raced with it.
  std::vector<const Stack*> raced_with;
  // How many of the host's instructions have been let through to its bytes.
  int64_t excused_touches = 0;
  // The pages that are open for the threads that make very many, oldest first.
  std::vector<std::pair<std::thread::id, AddressRange>> open_pages;
};

// Which bytes of host memory are in flight. A copy is in flight from when it is
// queued until the host is known to have waited for it.
class InFlightCopies {
 public:
  using Id = size_t;

  void Add(HostCopy copy);
  HostCopy Remove(Id id);
  void DropSnapshot(Id id);
  HostCopy& operator[](Id id) { return copies_.at(id); }

  bool empty() const { return copies_.empty(); }
  bool AnyIn(const void* buffer_base) const;

  std::vector<Id> All() const;
  std::vector<Id> WithSnapshots() const {
    return {with_snapshots_.begin(), with_snapshots_.end()};
  }
  std::vector<Id> In(const void* buffer_base) const;
  std::vector<Id> Before(const VectorClock& clock) const;
  std::vector<Id> InConflictWith(const Access& access) const;
  // The same copy of the same bytes, on the same stream.
  std::vector<Id> RepeatedBy(const HostCopy& copy) const;

 private:
  // The buffer's base, the copy's first byte, and its stream.
  using Place = std::tuple<const void*, int64_t, int>;

  static Place PlaceOf(const HostCopy& copy);

  std::map<Id, HostCopy> copies_;
  Id next_id_ = 0;
  std::set<Id> with_snapshots_;
  AccessIndex by_bytes_;
  std::set<std::pair<Place, Id>> by_place_;
  // Each stream's are in the order of their epochs.
  std::map<int, std::set<Id>> by_stream_;
};

}  // namespace accel::sim::internal
