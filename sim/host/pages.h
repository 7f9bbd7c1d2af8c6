#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>
#include <memory>

namespace accel::sim::internal {

inline int64_t PageBytes() {
  static const int64_t bytes = sysconf(_SC_PAGESIZE);
  return bytes;
}

inline int64_t AddressOf(const void* pointer) {
  return reinterpret_cast<int64_t>(pointer);
}

inline int64_t RoundUp(int64_t value, int64_t unit) {
  return (value + unit - 1) / unit * unit;
}

struct Unmap {
  int64_t bytes = 0;
  void operator()(char* base) const { munmap(base, bytes); }
};

using Pages = std::unique_ptr<char, Unmap>;

// Address space that costs memory only where it is touched. Null on failure.
inline Pages MapPages(int64_t bytes) {
  void* base = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return Pages(base == MAP_FAILED ? nullptr : static_cast<char*>(base),
               Unmap{bytes});
}

}  // namespace accel::sim::internal
