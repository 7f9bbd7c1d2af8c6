#include "accel/sim/host/page_faults.h"

#include <signal.h>
#include <ucontext.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <mutex>
#include <thread>
#include <utility>

#include "accel/base/fork_safe_mutex.h"
#include "accel/sim/host/x86.h"

// These handlers take a lock and allocate. That is sound here because they act
// only on a fault in a tensor's own pages, which neither the simulator nor
// malloc touches while holding a lock.

namespace accel::sim::internal {
namespace {

using Touch = HostWatch::Touch;

std::atomic<Machine*> watching = nullptr;
bool (*is_helper)() = nullptr;
struct sigaction earlier_segv;
struct sigaction earlier_trap;

// The pages that were opened for the one instruction being stepped over.
thread_local std::array<const void*, 16> opened_pages;
thread_local size_t opened_count = 0;

constexpr int kMaxRetries = 1000;
thread_local const void* last_unwatched = nullptr;
thread_local int unwatched_faults = 0;

#if defined(__x86_64__)
constexpr greg_t kTrapFlag = 0x100;

HostTouch Describe(const void* address, const ucontext_t& context) {
  const greg_t* registers = context.uc_mcontext.gregs;
  return {address, MoveWidth(context), (registers[REG_ERR] & 2) != 0};
}

void SetSingleStep(ucontext_t& context, bool on) {
  greg_t& flags = context.uc_mcontext.gregs[REG_EFL];
  flags = on ? flags | kTrapFlag : flags & ~kTrapFlag;
}
#else
// Elsewhere every touch that faults is taken for a write, and a page that was
// opened stays so until its buffer's next copy or wait.
HostTouch Describe(const void* address, const ucontext_t& /*context*/) {
  return {address, 1, true};
}
void SetSingleStep(ucontext_t& /*context*/, bool /*on*/) { opened_count = 0; }
#endif

void PassOn(const struct sigaction& earlier, int signal, siginfo_t* info,
            void* context) {
  if ((earlier.sa_flags & SA_SIGINFO) != 0) {
    earlier.sa_sigaction(signal, info, context);
  } else if (earlier.sa_handler != SIG_DFL && earlier.sa_handler != SIG_IGN) {
    earlier.sa_handler(signal);
  } else {
    sigaction(signal, &earlier, nullptr);
    raise(signal);
  }
}

// Returns whether the instruction should be tried again.
bool Resolve(Machine& machine, const void* address, ucontext_t& context) {
  const HostTouch made = Describe(address, context);
  const auto classify = [&] {
    return machine.WithHostWatch([&](HostWatch& watch) {
      const Touch touch = watch.Classify(made);
      if (touch == Touch::kAllowed) HostWatch::OpenPage(address);
      return touch;
    });
  };
  Touch touch = classify();
  // The thread that called the operator knows the user's line, so it gets to
  // report first.
  for (int tries = 0; touch == Touch::kHazard && tries < 50 && is_helper();
       ++tries) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
    touch = classify();
  }
  // Another thread may just have ended the watch, so a real fault is one that
  // keeps coming.
  if (touch == Touch::kUnwatched) {
    unwatched_faults = std::exchange(last_unwatched, address) == address
                           ? unwatched_faults + 1
                           : 1;
    return unwatched_faults <= kMaxRetries;
  }
  last_unwatched = nullptr;
  if (touch == Touch::kHazard) {
    const CallSite site = CaptureCallSite();
    machine.WithHostWatch([&](HostWatch& watch) { watch.Report(made, site); });
  } else {
    if (opened_count < opened_pages.size())
      opened_pages[opened_count++] = address;
    SetSingleStep(context, true);
  }
  return true;
}

void OnSegv(int signal, siginfo_t* info, void* context) {
  const int saved_errno = errno;
  Machine* machine = watching;
  const bool could_be_ours = machine != nullptr &&
                             info->si_code == SEGV_ACCERR &&
                             !Machine::LockedByThisThread();
  if (!could_be_ours ||
      !Resolve(*machine, info->si_addr, *static_cast<ucontext_t*>(context)))
    PassOn(earlier_segv, signal, info, context);
  errno = saved_errno;
}

void OnTrap(int signal, siginfo_t* info, void* context) {
  if (opened_count == 0) return PassOn(earlier_trap, signal, info, context);
  const int saved_errno = errno;
  SetSingleStep(*static_cast<ucontext_t*>(context), false);
  if (Machine* machine = watching) {
    machine->WithHostWatch([](HostWatch& watch) {
      for (size_t i = 0; i < opened_count; ++i)
        watch.Reprotect(opened_pages[i]);
    });
  }
  opened_count = 0;
  errno = saved_errno;
}

// Again each time, since the program may have put in a handler of its own.
void Install(int signal, void (*handler)(int, siginfo_t*, void*),
             struct sigaction& earlier) {
  struct sigaction ours{};
  ours.sa_sigaction = handler;
  ours.sa_flags = SA_SIGINFO | SA_RESTART;
  struct sigaction before{};
  sigaction(signal, &ours, &before);
  if (before.sa_sigaction != handler) earlier = before;
}

}  // namespace

void HandlePageFaults(Machine* machine, bool (*is_helper_thread)()) {
  static auto* const mutex = new accel::internal::ForkSafeMutex;
  const std::lock_guard lock(*mutex);
  if (is_helper == nullptr) is_helper = is_helper_thread;
  watching = machine;
  if (machine == nullptr) return;
  Install(SIGSEGV, OnSegv, earlier_segv);
  Install(SIGTRAP, OnTrap, earlier_trap);
}

}  // namespace accel::sim::internal
