// What the operating system says of the host. Unknown stays unknown.
#pragma once

#include <optional>
#include <string>

#include "accel/memory/memory_backend.h"

namespace accel::internal {

std::optional<std::string> HostProcessorName();
FreeAndTotal HostMemory();

}  // namespace accel::internal
