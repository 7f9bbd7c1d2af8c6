// Which addresses are device memory, and whose. The driver gives out segments,
// and a caching allocator divides those into blocks. Thread-safe.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "absl/status/statusor.h"

#include "accel/sim/check/access.h"
#include "accel/sim/host/device_pages.h"
#include "accel/sim/machine/driver.h"
#include "accel/sim/machine/host_touches.h"

namespace accel::sim::internal::cuda {

struct Segment {
  enum class Origin { kAllocated, kManaged, kReserved, kOtherProcess };

  SimDevice* device;
  Origin origin;
  int64_t begin;
  int64_t end;
  // They last until the segment is removed.
  const DevicePages* pages;
};

struct DeviceMemory {
  Segment segment;
  // The block's, or else the segment's own.
  Allocation allocation;
};

std::optional<DeviceMemory> FindDeviceMemory(const void* address);

enum class Contents { kAreRead, kAreReplaced };

// Where the simulator finds the byte at a device's address, or null if it is no
// device's. The first call for an allocation poisons it, unless the caller is
// about to replace all of it. It first finishes the collectives and copies that
// use the allocation, and so may block, or throw a Failure.
char* BytesAt(const void* address, Contents contents = Contents::kAreRead);
// The same, with no regard to those.
char* PresentBytesAt(const void* address,
                     Contents contents = Contents::kAreRead);

// What became of an allocation after it was freed.
struct MemoryFate {
  // The first allocation to take over any of its bytes.
  std::optional<Allocation> successor;
  // Whether any went back to the driver.
  bool is_released = false;
};

// For the allocation around the address. One that was made during a capture has
// no successor, since the graphs of a pool share its memory on purpose.
std::shared_ptr<const MemoryFate> WatchMemory(int64_t address);
MemoryFate ReadFate(const MemoryFate& fate);
void NoteUnmapped(AddressRange range);

// A DeviceBufferFinder.
std::optional<DeviceBuffer> FindDeviceBuffer(const void* address);

// Returns the segment's base, which is a multiple of `alignment` within
// `pages`. It throws a Failure if the pages could not be mapped.
char* AddSegment(SimDevice& device, Segment::Origin origin, int64_t bytes,
                 absl::StatusOr<DevicePages::Pointer> pages,
                 int64_t alignment = 1);
// These throw a Failure unless a segment of that origin starts there.
Segment RemoveSegment(const void* base, Segment::Origin origin);
void MoveReservation(const void* base, SimDevice& device);
// Another process may now write to the segment, so it is never poisoned again.
void NoteShared(const void* base);

void AddBlock(StreamRef stream, int64_t begin, int64_t bytes, bool in_capture);
void RemoveBlock(int64_t begin);

// A device's capacity is counted apart from addresses, since memory can exist
// unmapped. Taking too much throws a Failure.
void TakeCapacity(SimDevice& device, int64_t bytes);
void ReturnCapacity(SimDevice& device, int64_t bytes);
int64_t UsedCapacity(SimDevice& device);

}  // namespace accel::sim::internal::cuda
