#pragma once

#include <cstddef>
#include <string_view>

namespace accel::sim::internal {

// Writes a C string, cut short if it does not fit. `size` is at least 1.
inline void CopyText(char* out, size_t size, std::string_view text) {
  out[text.copy(out, size - 1)] = '\0';
}

}  // namespace accel::sim::internal
