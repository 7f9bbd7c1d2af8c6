#include "accel/sim/shims/cuda/address_space.h"

#include <cstdio>
#include <iterator>
#include <map>
#include <string>
#include <utility>

#include "absl/container/flat_hash_map.h"

#include "accel/base/locked_global.h"
#include "accel/sim/shims/cuda/device.h"
#include "accel/sim/shims/cuda/errors.h"
#include "accel/sim/shims/cuda/freed_memory.h"
#include "accel/sim/shims/cuda/host_tasks.h"
#include "accel/sim/shims/cuda/host_wait.h"
#include "accel/sim/host/known_values.h"
#include "accel/sim/host/pages.h"

namespace accel::sim::internal::cuda {
namespace {

// The last entry that starts at or before `address`.
template <typename Value>
Value* EntryBefore(std::map<int64_t, Value>& map, int64_t address) {
  const auto after = map.upper_bound(address);
  return after == map.begin() ? nullptr : &std::prev(after)->second;
}

struct AddressSpace {
  // A block, or a whole segment that has none.
  struct Buffer {
    SimDevice* device;
    AddressRange range;
    Allocation allocation;
    bool needs_poison;
    bool is_of_graphs = false;
    // Alive while a graph uses it.
    std::weak_ptr<MemoryFate> fate;
  };
  struct Mapped {
    Segment segment;
    DevicePages::Pointer pages;
    Buffer whole;
    bool is_shared = false;
  };
  struct Usage {
    int64_t in_blocks = 0;
    int64_t in_all = 0;
  };

  // Both are keyed by their first byte.
  std::map<int64_t, Mapped> segments;
  std::map<int64_t, Buffer> blocks;
  absl::flat_hash_map<SimDevice*, Usage> usage;
  FreedMemory freed;

  Mapped* SegmentAround(int64_t address) {
    Mapped* const mapped = EntryBefore(segments, address);
    return mapped != nullptr && address < mapped->segment.end ? mapped
                                                              : nullptr;
  }

  Buffer& BufferAround(Mapped& mapped, int64_t address) {
    Buffer* const block = EntryBefore(blocks, address);
    return block != nullptr && block->range.Contains(address) ? *block
                                                              : mapped.whole;
  }

  Mapped& SegmentAt(const void* base, Segment::Origin origin) {
    const auto found = segments.find(AddressOf(base));
    Require(found != segments.end() && found->second.segment.origin == origin);
    return found->second;
  }

  void Count(SimDevice& device, int64_t in_blocks, int64_t in_all) {
    Usage& now = usage[&device];
    now.in_blocks += in_blocks;
    now.in_all += in_all;
    TheMachine().foreign_allocator().NoteUsage(device, now.in_blocks,
                                               now.in_all);
  }
};
using LockedAddressSpace = accel::internal::LockedGlobal<AddressSpace>;

AddressRange BufferRangeAround(int64_t address) {
  const LockedAddressSpace space;
  AddressSpace::Mapped* const mapped = space->SegmentAround(address);
  return mapped != nullptr ? space->BufferAround(*mapped, address).range
                           : AddressRange();
}

}  // namespace

std::optional<DeviceMemory> FindDeviceMemory(const void* pointer) {
  const LockedAddressSpace space;
  AddressSpace::Mapped* const mapped = space->SegmentAround(AddressOf(pointer));
  if (mapped == nullptr) return std::nullopt;
  return DeviceMemory{
      mapped->segment,
      space->BufferAround(*mapped, AddressOf(pointer)).allocation};
}

char* BytesAt(const void* address, Contents contents) {
  if (!IsAllReallyDone()) FinishUsesOf(BufferRangeAround(AddressOf(address)));
  return PresentBytesAt(address, contents);
}

char* PresentBytesAt(const void* address, Contents contents) {
  const LockedAddressSpace space;
  AddressSpace::Mapped* const mapped = space->SegmentAround(AddressOf(address));
  if (mapped == nullptr) return nullptr;
  AddressSpace::Buffer& buffer =
      space->BufferAround(*mapped, AddressOf(address));
  if (std::exchange(buffer.needs_poison, false) &&
      contents == Contents::kAreRead && !mapped->is_shared)
    PrepareDeviceBytes(
        mapped->pages->BytesAt(reinterpret_cast<void*>(buffer.range.begin)),
        buffer.range.bytes());
  return mapped->pages->BytesAt(address);
}

std::optional<DeviceBuffer> FindDeviceBuffer(const void* address) {
  // Poison that came later would replace what the host writes now.
  PresentBytesAt(address);
  const LockedAddressSpace space;
  AddressSpace::Mapped* const mapped = space->SegmentAround(AddressOf(address));
  if (mapped == nullptr) return std::nullopt;
  const AddressSpace::Buffer& buffer =
      space->BufferAround(*mapped, AddressOf(address));
  return DeviceBuffer{buffer.range, buffer.allocation,
                      mapped->segment.device->device,
                      mapped->segment.origin == Segment::Origin::kManaged};
}

std::shared_ptr<const MemoryFate> WatchMemory(int64_t address) {
  const LockedAddressSpace space;
  AddressSpace::Mapped* const mapped = space->SegmentAround(address);
  Require(mapped != nullptr);
  AddressSpace::Buffer& buffer = space->BufferAround(*mapped, address);
  std::shared_ptr<MemoryFate> fate = buffer.fate.lock();
  if (fate == nullptr) buffer.fate = fate = std::make_shared<MemoryFate>();
  return fate;
}

MemoryFate ReadFate(const MemoryFate& fate) {
  const LockedAddressSpace lock;
  return fate;
}

void NoteUnmapped(AddressRange range) {
  LockedAddressSpace()->freed.NoteReleased(range);
  TheMachine().foreign_allocator().Unmapped(range.begin, range.end);
}

char* AddSegment(SimDevice& device, Segment::Origin origin, int64_t bytes,
                 absl::StatusOr<DevicePages::Pointer> pages,
                 int64_t alignment) {
  if (!pages.ok()) {
    // PyTorch would put this down to a full device.
    const std::string why(pages.status().message());
    std::fprintf(stderr, "accel: %s\n", why.c_str());
    throw Failure(kOutOfMemory, why);
  }
  Machine& machine = TheMachine();
  machine.host_touches().SetBufferFinder(FindDeviceBuffer);
  const int64_t begin = RoundUp(AddressOf((*pages)->base()), alignment);
  const Segment segment{&device, origin, begin, begin + bytes, pages->get()};
  const AddressSpace::Buffer whole{
      &device,
      {begin, begin + bytes},
      machine.foreign_allocator().NewAllocation({&device, 0}),
      /*needs_poison=*/origin == Segment::Origin::kAllocated};
  LockedAddressSpace()->segments[begin] = {segment, *std::move(pages), whole};
  return reinterpret_cast<char*>(begin);
}

Segment RemoveSegment(const void* base, Segment::Origin origin) {
  const LockedAddressSpace space;
  const AddressSpace::Mapped& mapped = space->SegmentAt(base, origin);
  const Segment segment = mapped.segment;
  if (const auto fate = mapped.whole.fate.lock()) fate->is_released = true;
  space->freed.NoteReleased(mapped.whole.range);
  space->segments.erase(segment.begin);
  TheMachine().foreign_allocator().Unmapped(segment.begin, segment.end);
  return segment;
}

void MoveReservation(const void* base, SimDevice& device) {
  LockedAddressSpace()
      ->SegmentAt(base, Segment::Origin::kReserved)
      .segment.device = &device;
}

void NoteShared(const void* base) {
  LockedAddressSpace()->SegmentAt(base, Segment::Origin::kAllocated).is_shared =
      true;
}

void AddBlock(StreamRef stream, int64_t begin, int64_t bytes, bool in_capture) {
  const Allocation allocation =
      TheMachine().foreign_allocator().NewAllocation(stream);
  const LockedAddressSpace space;
  space->blocks[begin] = {stream.device,
                          {begin, begin + bytes},
                          allocation,
                          /*needs_poison=*/!in_capture,
                          /*is_of_graphs=*/in_capture};
  space->freed.NoteReused({begin, begin + bytes}, allocation);
  // Graphs go on using their pool's freed blocks, so it is poisoned only once.
  if (AddressSpace::Mapped* const mapped = space->SegmentAround(begin);
      mapped != nullptr && std::exchange(mapped->whole.needs_poison, false) &&
      in_capture)
    PrepareDeviceBytes(mapped->pages->BytesAt(mapped->pages->base()),
                       mapped->whole.range.bytes());
  space->Count(*stream.device, bytes, 0);
  TheMachine().foreign_allocator().NoteBlock(*stream.device, allocation.stack,
                                             bytes);
}

void RemoveBlock(int64_t begin) {
  const LockedAddressSpace space;
  const auto block = space->blocks.extract(begin);
  if (!block) return;
  const AddressSpace::Buffer& buffer = block.mapped();
  const int64_t bytes = buffer.range.bytes();
  space->Count(*buffer.device, -bytes, 0);
  TheMachine().foreign_allocator().NoteBlock(*buffer.device,
                                             buffer.allocation.stack, -bytes);
  if (!buffer.fate.expired())
    return space->freed.Add(buffer.range, buffer.fate, buffer.is_of_graphs);
  // A copy that is behind a host function may have yet to read it.
  if (buffer.is_of_graphs || has_host_tasks) return;
  if (const AddressSpace::Mapped* const mapped = space->SegmentAround(begin))
    mapped->pages->DiscardIfLarge(reinterpret_cast<void*>(begin), bytes);
}

void TakeCapacity(SimDevice& device, int64_t bytes) {
  const LockedAddressSpace space;
  Require(bytes >= 0 && bytes <= device.driver.memory_bytes() -
                                     space->usage[&device].in_all,
          kOutOfMemory);
  space->Count(device, 0, bytes);
}

void ReturnCapacity(SimDevice& device, int64_t bytes) {
  LockedAddressSpace()->Count(device, 0, -bytes);
}

int64_t UsedCapacity(SimDevice& device) {
  return LockedAddressSpace()->usage[&device].in_all;
}

}  // namespace accel::sim::internal::cuda
