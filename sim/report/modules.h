// The program and the shared libraries that are loaded.
#pragma once

#include <cstdint>
#include <string_view>

namespace accel::sim::internal {

// The addresses that one is mapped at. It is empty if there is no such module.
struct ModuleRange {
  uintptr_t begin = 0;
  uintptr_t end = 0;

  bool Contains(uintptr_t address) const {
    return address - begin < end - begin;
  }
  bool Contains(const void* address) const {
    return Contains(reinterpret_cast<uintptr_t>(address));
  }
};

ModuleRange ModuleAround(const void* address);
// `file` is a name with no folder, such as "libc10.so".
ModuleRange ModuleNamed(std::string_view file);

}  // namespace accel::sim::internal
