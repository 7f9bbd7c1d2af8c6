#include "accel/sim/shims/cuda/freed_memory.h"

#include <iterator>
#include <utility>

namespace accel::sim::internal::cuda {
namespace {

// Visits the fates of the blocks that overlap `range`, and drops those that no
// graph uses any more.
template <typename Blocks, typename Visit>
void ForEachFate(Blocks& blocks, AddressRange range, Visit visit) {
  for (auto block = blocks.begin();
       block != blocks.end() && block->first < range.end;) {
    const std::shared_ptr<MemoryFate> fate = block->second.fate.lock();
    if (fate != nullptr && range.begin < block->second.end) visit(*fate);
    block = fate == nullptr || fate->is_released ? blocks.erase(block)
                                                 : std::next(block);
  }
}

}  // namespace

void FreedMemory::Add(AddressRange range, std::weak_ptr<MemoryFate> fate,
                      bool may_be_reused) {
  (may_be_reused ? shared_ : unshared_)
      .emplace(range.begin, Block{range.end, std::move(fate)});
}

void FreedMemory::NoteReused(AddressRange range, const Allocation& successor) {
  ForEachFate(unshared_, range, [&](MemoryFate& fate) {
    if (!fate.successor) fate.successor = successor;
  });
}

void FreedMemory::NoteReleased(AddressRange range) {
  for (Blocks* blocks : {&shared_, &unshared_})
    ForEachFate(*blocks, range,
                [](MemoryFate& fate) { fate.is_released = true; });
}

}  // namespace accel::sim::internal::cuda
