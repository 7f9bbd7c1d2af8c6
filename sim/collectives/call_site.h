// A call's stack goes to the other ranks with it, so that any of them can name
// both lines of a mismatch, even after the caller has ended.
#pragma once

#include <string>

#include "accel/sim/report/stack.h"

namespace accel::sim::internal::collectives {

// The first call for a stack is slow; see Stack::frames.
const std::string& Encoded(const Stack& stack);
// It lives as long as the process.
const Stack* DecodedStack(const std::string& encoded);

}  // namespace accel::sim::internal::collectives
