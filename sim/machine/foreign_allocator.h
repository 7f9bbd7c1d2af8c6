#pragma once

#include <cstdint>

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
  // The same for a library's own buffers, which no allocator counts.
  [[nodiscard]] bool TakeOverhead(SimDevice& device, int64_t bytes);
  void ReturnOverhead(SimDevice& device, int64_t bytes);

  // As in AddressTable.
  void AddSegment(const DeviceSegment& segment, DevicePages::Pointer pages);
  void RemoveSegment(const DeviceSegment& segment);
  void AddBlock(StreamRef stream, AddressRange range, bool is_of_graphs);
  void RemoveBlock(SimDevice& device, int64_t begin);

  // The allocator holds the freed [begin, end) until the event is done.
  void HoldUntil(const RecordedEvent& event, int64_t begin, int64_t end);
  // Later accesses to [begin, end) cannot race with those so far.
  void Forget(int64_t begin, int64_t end);

 private:
  Allocation NewAllocation(StreamRef stream)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(state_.mutex);
  void CountAllocated(SimDevice& device, int64_t change)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(state_.mutex);

  MachineState& state_;
  int64_t allocations_ ABSL_GUARDED_BY(state_.mutex) = 0;
};

}  // namespace accel::sim::internal
