// An event's query orders the host only when the program is the one who asks.
// PyTorch's allocators ask too, and what they learn orders only the reuse of
// the memory that they were holding.
#pragma once

#include <cstdint>

namespace accel::sim::internal::cuda {

// A cudaEvent_t.
using EventHandle = struct Event*;

// Brackets the caching allocator's free of [begin, end) on this thread. If
// other streams use the block, it records an event on each, and the end never
// comes.
void BeginFreeOfBlock(int64_t begin, int64_t end);
void EndFreeOfBlock();

}  // namespace accel::sim::internal::cuda
