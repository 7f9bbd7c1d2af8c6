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
  Allocation NewAllocation(StreamRef stream);
  // The allocator holds the freed [begin, end) until the event is done.
  void HoldUntil(const RecordedEvent& event, int64_t begin, int64_t end);
  void Unmapped(int64_t begin, int64_t end);
  // As in MachineState.
  void NoteBlock(const SimDevice& device, const Stack* stack, int64_t bytes);
  void NoteUsage(const SimDevice& device, int64_t allocated, int64_t reserved);

 private:
  MachineState& state_;
  int64_t allocations_ ABSL_GUARDED_BY(state_.mutex) = 0;
};

}  // namespace accel::sim::internal
