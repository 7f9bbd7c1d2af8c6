#pragma once

#include <array>
#include <string>

namespace accel::internal {

using UuidBytes = std::array<unsigned char, 16>;

// "3f2a0c1e-…", in groups of 8, 4, 4, 4 and 12 digits.
std::string FormatUuid(const UuidBytes& bytes);

}  // namespace accel::internal
