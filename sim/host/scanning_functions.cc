#include "accel/sim/host/scanning_functions.h"

#include <dlfcn.h>
#include <unwind.h>

#include <algorithm>
#include <vector>

namespace accel::sim::internal {
namespace {

// The loader gives the forms that it has chosen for this processor.
std::vector<uintptr_t> FindScanningFunctions() {
  void* const libc = dlopen("libc.so.6", RTLD_LAZY | RTLD_NOLOAD);
  std::vector<uintptr_t> starts;
  for (const char* name :
       {"memcmp",  "__memcmpeq", "memchr",  "memrchr",     "rawmemchr",
        "strlen",  "strnlen",    "strcmp",  "strncmp",     "strcasecmp",
        "strchr",  "strchrnul",  "strrchr", "strstr",      "strspn",
        "strcspn", "strpbrk",    "strcpy",  "stpcpy",      "strncpy",
        "stpncpy", "strcat",     "strncat", "strncasecmp", "wmemchr",
        "wmemcmp", "wcslen",     "wcschr",  "wcscmp"}) {
    if (void* const function = dlsym(libc, name))
      starts.push_back(reinterpret_cast<uintptr_t>(function));
  }
  return starts;
}

}  // namespace

bool IsInScanningFunction(uintptr_t instruction) {
  constexpr uintptr_t kLongestFunction = 16 << 10;
  static const auto& starts = *new std::vector(FindScanningFunctions());
  // Most instructions are nowhere near, and the exact test is slow.
  return std::ranges::any_of(starts,
                             [instruction](uintptr_t start) {
                               return instruction - start < kLongestFunction;
                             }) &&
         std::ranges::count(
             starts, reinterpret_cast<uintptr_t>(_Unwind_FindEnclosingFunction(
                         reinterpret_cast<void*>(instruction + 1)))) > 0;
}

}  // namespace accel::sim::internal
