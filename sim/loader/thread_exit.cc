// A backward pass returns a moment before autograd's device thread lets go of
// its Python objects. If Python is ending by then, releases before 3.13.8 end
// that thread in the middle of a destructor, and the process aborts. Later ones
// park it instead, and so does this.
#include <dlfcn.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <string_view>

#include "accel/sim/shims/libc/interpose.h"

namespace accel::internal {
namespace {

bool IsAutogradThreadOfEndingPython() {
  char name[16] = {};
  prctl(PR_GET_NAME, name);
  if (!std::string_view(name).starts_with("pt_autograd")) return false;
  const auto is_running =
      reinterpret_cast<int (*)()>(dlsym(RTLD_DEFAULT, "Py_IsInitialized"));
  return is_running != nullptr && is_running() == 0;
}

}  // namespace

ACCEL_INTERPOSE(void, pthread_exit, void* result) {
  if (IsAutogradThreadOfEndingPython()) {
    for (;;) pause();
  }
  ACCEL_NEXT(pthread_exit)(result);
}

}  // namespace accel::internal
