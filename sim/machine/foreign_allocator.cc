#include "accel/sim/machine/foreign_allocator.h"

#include <utility>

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

bool ForeignAllocator::TakeCapacity(SimDevice& device, int64_t bytes) {
  const MachineLock lock(state_);
  if (!device.ledger.Reserve(bytes)) return false;
  state_.NoteMemory(device, device.ledger.allocated_bytes());
  return true;
}

void ForeignAllocator::ReturnCapacity(SimDevice& device, int64_t bytes) {
  const MachineLock lock(state_);
  device.ledger.Release(bytes);
  state_.NoteMemory(device, device.ledger.allocated_bytes());
}

bool ForeignAllocator::TakeOverhead(SimDevice& device, int64_t bytes) {
  const MachineLock lock(state_);
  return device.ledger.AddOverhead(bytes);
}

void ForeignAllocator::ReturnOverhead(SimDevice& device, int64_t bytes) {
  const MachineLock lock(state_);
  device.ledger.RemoveOverhead(bytes);
}

void ForeignAllocator::AddSegment(const DeviceSegment& segment,
                                  DevicePages::Pointer pages) {
  const MachineLock lock(state_);
  state_.addresses.AddSegment(segment, std::move(pages),
                              NewAllocation({segment.device, 0}));
}

void ForeignAllocator::RemoveSegment(const DeviceSegment& segment) {
  const MachineLock lock(state_);
  state_.addresses.RemoveSegment(segment.begin);
  state_.scheduler.checker().Forget(segment.begin, segment.end);
}

void ForeignAllocator::AddBlock(StreamRef stream, AddressRange range,
                                bool is_of_graphs) {
  const MachineLock lock(state_);
  const Allocation allocation = NewAllocation(stream);
  state_.addresses.AddBlock(range, allocation, is_of_graphs);
  CountAllocated(*stream.device, range.bytes());
  state_.NoteBlock(*stream.device, allocation.stack, range.bytes());
}

void ForeignAllocator::RemoveBlock(SimDevice& device, int64_t begin) {
  const MachineLock lock(state_);
  // A copy that is behind a host function may have yet to read it.
  const auto block = state_.addresses.RemoveBlock(
      begin, /*may_be_in_use=*/!state_.remote_work.host_tasks().empty());
  if (!block) return;
  CountAllocated(device, -block->bytes);
  state_.NoteBlock(device, block->allocation.stack, -block->bytes);
}

void ForeignAllocator::HoldUntil(const RecordedEvent& event, int64_t begin,
                                 int64_t end) {
  const MachineLock lock(state_);
  state_.scheduler.checker().AcquireForRange(begin, end, event.clock);
}

void ForeignAllocator::Forget(int64_t begin, int64_t end) {
  const MachineLock lock(state_);
  state_.scheduler.checker().Forget(begin, end);
}

Allocation ForeignAllocator::NewAllocation(StreamRef stream) {
  return {++allocations_, state_.NumberOf(stream), CallSite::Current()};
}

void ForeignAllocator::CountAllocated(SimDevice& device, int64_t change) {
  state_.NoteMemory(device, device.ledger.allocated_bytes() + change);
}

}  // namespace accel::sim::internal
