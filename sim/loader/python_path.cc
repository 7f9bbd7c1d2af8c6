#include "accel/sim/loader/python_path.h"

#include <dlfcn.h>
#include <sys/types.h>

#include <string>
#include <string_view>

#include "accel/sim/launch/verdicts.h"
#include "accel/sim/loader/run_environment.h"

namespace accel::internal {
namespace {

struct Object;

template <typename Function>
Function* Python(const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_DEFAULT, name));
}

}  // namespace

void AddHookToPythonPath() {
  const char* const needed =
      RunVariable((kNeededEntriesPrefix + std::string("PYTHONPATH")).c_str());
  if (needed == nullptr || Python<int()>("Py_IsInitialized")() == 0 ||
      Python<int()>("PyGILState_Check")() == 0)
    return;
  Object* const path = Python<Object*(const char*)>("PySys_GetObject")("path");
  for (std::string_view rest = needed; path != nullptr && !rest.empty();) {
    const std::string_view entry = TakeEntry(rest);
    Object* const folder = Python<Object*(const char*, ssize_t)>(
        "PyUnicode_DecodeFSDefaultAndSize")(entry.data(), std::ssize(entry));
    using OnList = int(Object*, Object*);
    if (Python<OnList>("PySequence_Contains")(path, folder) == 0)
      Python<OnList>("PyList_Append")(path, folder);
    Python<void(Object*)>("Py_DecRef")(folder);
  }
}

}  // namespace accel::internal
