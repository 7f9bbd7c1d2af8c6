#include "accel/sim/machine/foreign_allocator.h"

#include "absl/strings/str_cat.h"

#include "accel/base/text.h"

namespace accel::sim::internal {

absl::Status ForeignAllocator::CheckForFault(const SimDevice& device,
                                             int64_t bytes) {
  const MachineLock lock(state_);
  if (!state_.AllocationFails()) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrCat(
      device.driver.ErrorPrefix(), " out of memory. Tried to allocate ",
      accel::internal::FormatBytes(bytes), " on ", device.device,
      " (a simulated fault)."));
}

Allocation ForeignAllocator::NewAllocation(StreamRef stream) {
  const MachineLock lock(state_);
  return {++allocations_, state_.NumberOf(stream), CallSite::Current()};
}

void ForeignAllocator::HoldUntil(const RecordedEvent& event, int64_t begin,
                                 int64_t end) {
  const MachineLock lock(state_);
  state_.scheduler.checker().AcquireForRange(begin, end, event.clock);
}

void ForeignAllocator::Unmapped(int64_t begin, int64_t end) {
  const MachineLock lock(state_);
  state_.scheduler.checker().Forget(begin, end);
}

void ForeignAllocator::NoteBlock(const SimDevice& device, const Stack* stack,
                                 int64_t bytes) {
  const MachineLock lock(state_);
  state_.NoteBlock(device, stack, bytes);
}

void ForeignAllocator::NoteUsage(const SimDevice& device, int64_t allocated,
                                 int64_t reserved) {
  const MachineLock lock(state_);
  state_.NoteMemory(device, allocated, reserved);
}

}  // namespace accel::sim::internal
