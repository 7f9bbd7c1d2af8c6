#pragma once

#include <dlfcn.h>

#include <atomic>

#include "accel/sim/shims/libc/watcher.h"

namespace accel::sim::internal {

// The definition that ours has taken the place of. A file looks all of its own
// up when it is loaded, since dlsym is not safe in a signal handler.
template <typename Function>
Function* Next(const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

__attribute__((
    visibility("hidden"))) inline constinit std::atomic<const Watcher*>
    active_watcher = nullptr;

}  // namespace accel::sim::internal
