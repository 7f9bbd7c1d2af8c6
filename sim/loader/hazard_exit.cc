// A process that has had a hazard exits with 66 itself, so that a test runner
// fails the guilty test. This is part of the preloaded library.
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>

#include "accel/sim/launch/protocol.h"
#include "accel/sim/launch/verdicts.h"

namespace accel::internal {
namespace {

// A child that is forked later is not to blame.
constinit std::atomic<pid_t> guilty_process = 0;

bool IsGuilty() { return guilty_process == getpid(); }

constinit std::atomic<void (*)(int)> exit_hook = nullptr;

void RunExitHook(int status) {
  if (void (*const hook)(int) = exit_hook) hook(status);
}

// This handler belongs to no library, and so runs after those that do.
__attribute__((constructor(101))) void WatchExit() {
  on_exit(
      [](int status, void* /*argument*/) {
        RunExitHook(status);
        if (!IsGuilty()) return;
        std::fflush(nullptr);
        syscall(SYS_exit_group, kHazardStatus);
      },
      nullptr);
}

}  // namespace

extern "C" void accel_note_hazard() {
  guilty_process = getpid();
  GiveVerdict(Verdict::kHazard);
}

extern "C" void accel_set_exit_hook(void (*hook)(int status)) {
  exit_hook = hook;
}

// Python's child processes end through this, and run no handlers.
[[noreturn]] void ExitAtOnce(int status) asm("_exit");
[[noreturn]] void ExitAtOnceInC(int status) asm("_Exit")
    __attribute__((alias("_exit")));
void ExitAtOnce(int status) {
  RunExitHook(status);
  for (;;) syscall(SYS_exit_group, IsGuilty() ? kHazardStatus : status);
}

}  // namespace accel::internal
