#pragma once

#include <cstdint>
#include <map>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"

#include "accel/sim/check/access.h"
#include "accel/sim/machine/driver.h"
#include "accel/sim/machine/machine_state.h"

namespace accel::sim::internal {

// What the machine must hear from a device allocator that is not its own.
// Thread-safe.
class ForeignAllocator {
 public:
  explicit ForeignAllocator(MachineState& state) : state_(state) {}

  // Counts an allocation. ResourceExhausted if it is the one that must fail.
  absl::Status CheckForFault(const SimDevice& device, int64_t bytes);

  // A device's capacity is counted apart from addresses, since memory can exist
  // unmapped. The first is false if the device has too little left.
  [[nodiscard]] bool TakeCapacity(SimDevice& device, int64_t bytes);
  void ReturnCapacity(SimDevice& device, int64_t bytes);
  int64_t UsedCapacity(SimDevice& device);

  // As in AddressTable.
  void AddSegment(const DeviceSegment& segment, DevicePages::Pointer pages);
  void RemoveSegment(const DeviceSegment& segment);
  void AddBlock(StreamRef stream, AddressRange range, bool in_capture);
  void RemoveBlock(SimDevice& device, int64_t begin);

  // The allocator holds the freed [begin, end) until the event is done.
  void HoldUntil(const RecordedEvent& event, int64_t begin, int64_t end);
  // Later accesses to [begin, end) cannot race with those so far.
  void Forget(int64_t begin, int64_t end);

 private:
  struct Usage {
    int64_t in_blocks = 0;
    int64_t in_all = 0;
  };

  Allocation NewAllocation(StreamRef stream)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(state_.mutex);
  void Count(SimDevice& device, Usage change)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(state_.mutex);

  MachineState& state_;
  std::map<SimDevice*, Usage> usage_ ABSL_GUARDED_BY(state_.mutex);
  int64_t allocations_ ABSL_GUARDED_BY(state_.mutex) = 0;
};

}  // namespace accel::sim::internal
