#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/types/span.h"

#include "accel/sim/report/stack.h"

namespace accel::sim::internal {

// A symbol that is not mangled comes back as it is.
std::string Demangle(const std::string& symbol);

// Turns return addresses into frames, with one for each inlined call too. Files
// and lines come from addr2line, and are looked up only for the user's own
// programs and libraries.
std::vector<Frame> Symbolize(absl::Span<const uintptr_t> return_addresses);

}  // namespace accel::sim::internal
