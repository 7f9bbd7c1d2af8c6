#pragma once

#include <ucontext.h>

namespace accel::sim::internal {

// How many bytes of memory the faulting x86-64 instruction moves. It knows the
// moves that memcpy, memset and vectorised loops are made of. For any other
// instruction it returns 1, which can miss a hazard but never invents one.
int MoveWidth(const ucontext_t& context);

}  // namespace accel::sim::internal
