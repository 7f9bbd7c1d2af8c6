#pragma once

#include <cstdint>

namespace accel::sim::internal {

// Whether the instruction is in one of the C library's functions that search or
// compare memory. They load whole vectors, and ignore the bytes that they were
// not asked for. The first call must not be in a signal handler.
bool IsInScanningFunction(uintptr_t instruction);

}  // namespace accel::sim::internal
