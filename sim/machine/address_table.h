#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>

#include "accel/base/guarded.h"
#include "accel/sim/check/access.h"
#include "accel/sim/host/device_pages.h"
#include "accel/sim/host/pages.h"
#include "accel/sim/host/values.h"
#include "accel/sim/machine/driver.h"

namespace accel::sim::internal {

// What a driver gives out. A caching allocator divides it into blocks.
struct DeviceSegment {
  enum class Origin { kAllocated, kPooled, kManaged, kReserved, kOtherProcess };

  SimDevice* device;
  Origin origin;
  int64_t begin;
  int64_t end;
  // They last until the segment is removed.
  const DevicePages* pages = nullptr;
};

// The block around an address, or else the whole segment.
struct DeviceMemory {
  // The host may use managed memory, once the device is done with it.
  bool is_managed() const {
    return segment.origin == DeviceSegment::Origin::kManaged;
  }

  DeviceSegment segment;
  AddressRange range;
  Allocation allocation;
  bool is_block = false;
  // The segment has been divided, and this part of it is nobody's. That is
  // never so in a pool of graphs: vLLM hands freed blocks from one graph to the
  // next.
  bool is_between_blocks = false;
};

// What became of an allocation after it was freed.
struct MemoryFate {
  // The first allocation to take over any of its bytes.
  std::optional<Allocation> successor;
  // Whether any went back to the driver.
  bool is_released = false;
};

enum class Contents { kAreRead, kAreReplaced };

// Which addresses are device memory, and whose. Thread-safe. It may be called
// under the machine's lock, and never takes it.
class AddressTable {
 public:
  explicit AddressTable(Values& values) : values_(values) {}

  std::optional<DeviceMemory> Find(const void* address);
  // Where the simulator finds the byte at a device's address, or null if it is
  // no device's. The first call for an allocation poisons it, unless the caller
  // is about to replace all of it.
  char* BytesAt(const void* address, Contents contents = Contents::kAreRead);

  // The segment lies within `pages`.
  void AddSegment(DeviceSegment segment, DevicePages::Pointer pages,
                  const Allocation& allocation);
  // These three take the first byte of a segment.
  void RemoveSegment(int64_t begin);
  void MoveSegment(int64_t begin, SimDevice& device);
  // Another process may now write to the segment, so it is never poisoned.
  void NoteShared(int64_t begin);
  // Part of a segment has gone back to the driver.
  void NoteReleased(AddressRange range);

  void AddBlock(AddressRange range, const Allocation& allocation,
                bool is_of_graphs = false);
  struct RemovedBlock {
    int64_t bytes;
    Allocation allocation;
  };
  // Empty if no block starts there. A large block's pages go back to the host,
  // unless they `may_be_in_use`, or are a graph's.
  std::optional<RemovedBlock> RemoveBlock(int64_t begin,
                                          bool may_be_in_use = false);

  // For the allocation around the address, which a graph uses. Null if there is
  // none. One that is in a pool of graphs has no successor, since they share
  // its memory on purpose.
  std::shared_ptr<const MemoryFate> Watch(int64_t address);
  MemoryFate Read(const MemoryFate& fate);

 private:
  // A block, or a whole segment.
  struct Buffer {
    AddressRange range;
    Allocation allocation;
    bool needs_poison;
    bool is_of_graphs = false;
    // Alive while a graph uses it.
    std::weak_ptr<MemoryFate> fate;
  };
  struct Mapping {
    DeviceSegment segment;
    DevicePages::Pointer pages;
    Buffer whole;
    bool is_shared = false;
    bool is_divided = false;
  };
  // Freed blocks that a graph still uses, by their first bytes. They may
  // overlap.
  using FreedBlocks = std::multimap<int64_t, Buffer>;

  struct Entries {
    // Null if the address is in none.
    Mapping* MappingAround(int64_t address);
    Buffer& BufferAround(Mapping& mapping, int64_t address);
    void NoteReleased(AddressRange range);

    // Both are keyed by their first byte.
    std::map<int64_t, Mapping> mappings;
    std::map<int64_t, Buffer> blocks;
    // A graph has thousands of these, and they matter only at a release.
    FreedBlocks freed_of_graphs;
    // A correct program seldom has any.
    FreedBlocks freed_of_program;
  };

  Values& values_;
  accel::internal::Guarded<Entries> entries_;
};

}  // namespace accel::sim::internal
