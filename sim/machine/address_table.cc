#include "accel/sim/machine/address_table.h"

#include <iterator>
#include <utility>

namespace accel::sim::internal {
namespace {

// The last entry that starts at or before `address`.
template <typename Value>
Value* EntryBefore(std::map<int64_t, Value>& map, int64_t address) {
  const auto after = map.upper_bound(address);
  return after == map.begin() ? nullptr : &std::prev(after)->second;
}

// Visits the fates of the blocks that overlap `range`, and drops those that no
// graph uses any more.
template <typename Blocks, typename Visit>
void ForEachFate(Blocks& blocks, AddressRange range, Visit visit) {
  for (auto block = blocks.begin();
       block != blocks.end() && block->first < range.end;) {
    const std::shared_ptr<MemoryFate> fate = block->second.fate.lock();
    if (fate != nullptr && range.begin < block->second.range.end) visit(*fate);
    block = fate == nullptr || fate->is_released ? blocks.erase(block)
                                                 : std::next(block);
  }
}

}  // namespace

AddressTable::Mapping* AddressTable::Entries::MappingAround(int64_t address) {
  Mapping* const mapping = EntryBefore(mappings, address);
  return mapping != nullptr && address < mapping->segment.end ? mapping
                                                              : nullptr;
}

AddressTable::Buffer& AddressTable::Entries::BufferAround(Mapping& mapping,
                                                          int64_t address) {
  Buffer* const block = EntryBefore(blocks, address);
  return block != nullptr && block->range.Contains(address) ? *block
                                                            : mapping.whole;
}

void AddressTable::Entries::NoteReleased(AddressRange range) {
  for (FreedBlocks* freed : {&freed_of_graphs, &freed_of_program})
    ForEachFate(*freed, range,
                [](MemoryFate& fate) { fate.is_released = true; });
}

std::optional<DeviceMemory> AddressTable::Find(const void* address) {
  const auto entries = entries_.Lock();
  Mapping* const mapping = entries->MappingAround(AddressOf(address));
  if (mapping == nullptr) return std::nullopt;
  const Buffer& buffer = entries->BufferAround(*mapping, AddressOf(address));
  const bool is_block = &buffer != &mapping->whole;
  return DeviceMemory{mapping->segment, buffer.range, buffer.allocation,
                      is_block, mapping->is_divided && !is_block};
}

char* AddressTable::BytesAt(const void* address, Contents contents) {
  const auto entries = entries_.Lock();
  Mapping* const mapping = entries->MappingAround(AddressOf(address));
  if (mapping == nullptr) return nullptr;
  Buffer& buffer = entries->BufferAround(*mapping, AddressOf(address));
  if (std::exchange(buffer.needs_poison, false) &&
      contents == Contents::kAreRead && !mapping->is_shared)
    values_.Prepare(
        mapping->pages->BytesAt(reinterpret_cast<void*>(buffer.range.begin)),
        buffer.range.bytes());
  return mapping->pages->BytesAt(address);
}

void AddressTable::AddSegment(DeviceSegment segment, DevicePages::Pointer pages,
                              const Allocation& allocation) {
  segment.pages = pages.get();
  const Buffer whole{
      {segment.begin, segment.end},
      allocation,
      /*needs_poison=*/segment.origin == DeviceSegment::Origin::kAllocated};
  entries_.Lock()->mappings[segment.begin] = {segment, std::move(pages), whole};
}

void AddressTable::RemoveSegment(int64_t begin) {
  const auto entries = entries_.Lock();
  const auto removed = entries->mappings.extract(begin);
  if (!removed) return;
  const Buffer& whole = removed.mapped().whole;
  if (const auto fate = whole.fate.lock()) fate->is_released = true;
  entries->NoteReleased(whole.range);
}

void AddressTable::MoveSegment(int64_t begin, SimDevice& device) {
  entries_.Lock()->mappings.at(begin).segment.device = &device;
}

void AddressTable::NoteShared(int64_t begin) {
  entries_.Lock()->mappings.at(begin).is_shared = true;
}

void AddressTable::NoteReleased(AddressRange range) {
  entries_.Lock()->NoteReleased(range);
}

void AddressTable::AddBlock(AddressRange range, const Allocation& allocation,
                            bool is_of_graphs) {
  const auto entries = entries_.Lock();
  entries->blocks[range.begin] = {range, allocation,
                                  /*needs_poison=*/!is_of_graphs, is_of_graphs};
  ForEachFate(entries->freed_of_program, range, [&](MemoryFate& fate) {
    if (!fate.successor) fate.successor = allocation;
  });
  Mapping* const mapping = entries->MappingAround(range.begin);
  if (mapping == nullptr) return;
  mapping->is_divided = !is_of_graphs;
  // Graphs go on using their pool's freed blocks, so it is poisoned only once.
  if (std::exchange(mapping->whole.needs_poison, false) && is_of_graphs)
    values_.Prepare(mapping->pages->BytesAt(mapping->pages->base()),
                    mapping->whole.range.bytes());
}

std::optional<AddressTable::RemovedBlock> AddressTable::RemoveBlock(
    int64_t begin, bool may_be_in_use) {
  const auto entries = entries_.Lock();
  const auto removed = entries->blocks.extract(begin);
  if (!removed) return std::nullopt;
  const Buffer& block = removed.mapped();
  if (!block.fate.expired()) {
    (block.is_of_graphs ? entries->freed_of_graphs : entries->freed_of_program)
        .emplace(begin, block);
  } else if (const Mapping* const mapping = entries->MappingAround(begin);
             mapping != nullptr && !block.is_of_graphs && !may_be_in_use) {
    mapping->pages->DiscardIfLarge(reinterpret_cast<void*>(begin),
                                   block.range.bytes());
  }
  return RemovedBlock{block.range.bytes(), block.allocation};
}

std::shared_ptr<const MemoryFate> AddressTable::Watch(int64_t address) {
  const auto entries = entries_.Lock();
  Mapping* const mapping = entries->MappingAround(address);
  if (mapping == nullptr) return nullptr;
  Buffer& buffer = entries->BufferAround(*mapping, address);
  std::shared_ptr<MemoryFate> fate = buffer.fate.lock();
  if (fate == nullptr) buffer.fate = fate = std::make_shared<MemoryFate>();
  return fate;
}

MemoryFate AddressTable::Read(const MemoryFate& fate) {
  const auto lock = entries_.Lock();
  return fate;
}

}  // namespace accel::sim::internal
