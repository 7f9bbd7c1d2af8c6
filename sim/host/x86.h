#pragma once

#include <ucontext.h>

namespace accel::sim::internal {

// How many bytes of memory the faulting x86-64 instruction moves, for the moves
// that memcpy, memset and vectorised loops are made of. For any other it is 1,
// which can miss a hazard but never invent one.
int MoveWidth(const ucontext_t& context);

}  // namespace accel::sim::internal
