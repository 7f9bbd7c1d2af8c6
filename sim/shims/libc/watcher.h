// Keeps guarded pages out of a program's way.
//
// A guard works through SIGSEGV and SIGTRAP, which the program may block or
// take over. And a system call that is given a guarded page fails, where an
// instruction would fault. So this library takes the place of the C library's
// functions for signals and for I/O. It must come before the C library in the
// loader's order, and so needs nothing else.
#pragma once

#include <signal.h>

#include <atomic>

namespace accel::sim::internal {

struct Watcher {
  // Whether the address is on a page that may be guarded. Async-signal-safe.
  bool (*watches)(const void* address);
  // Gets each SIGSEGV and SIGTRAP first, with all signals blocked. If it
  // returns false, the signal is the program's.
  bool (*takes)(int signal, siginfo_t* info, void* context);
};

__attribute__((
    visibility("hidden"))) inline constinit std::atomic<const Watcher*>
    active_watcher = nullptr;

// The watcher must live as long as the process. This is weak because a shared
// library finds it only at run time, in the preloaded one.
extern "C" __attribute__((weak)) void accel_set_watcher(const Watcher* watcher);

}  // namespace accel::sim::internal
