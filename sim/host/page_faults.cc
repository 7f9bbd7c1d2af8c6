#include "accel/sim/host/page_faults.h"

#include <signal.h>
#include <ucontext.h>

#include <array>
#include <cerrno>
#include <chrono>
#include <thread>
#include <utility>

#include "accel/base/guarded.h"
#include "accel/sim/host/pages.h"
#include "accel/sim/host/scanning_functions.h"
#include "accel/sim/host/watched_pages.h"
#include "accel/sim/host/x86.h"
#include "accel/sim/shims/libc/watcher.h"

// These handlers take locks and allocate, which is usually unsafe. It is sound
// here because they act only on a fault in a tensor's own pages, and neither
// the simulator nor malloc touches those while it holds a lock. Reporting a
// race in Python also takes the interpreter's lock, as the operator that
// faulted could.

namespace accel::sim::internal {
namespace {

struct Registration {
  std::weak_ptr<PageFaultDelegate> delegate;
  bool (*is_helper_thread)() = [] { return false; };
};
using LockedRegistration = accel::internal::LockedGlobal<Registration>;

struct Signal {
  const void* address;
  ucontext_t& context;
};

// The pages that were opened for the one instruction being stepped over.
thread_local std::array<const void*, 64> opened_pages;
thread_local size_t opened_count = 0;

// Its address, and how many changes of protection there had been.
thread_local std::pair<const void*, uint64_t> last_unguarded_fault;

#if defined(__x86_64__)
constexpr greg_t kTrapFlag = 0x100;

HostTouch Describe(const void* address, const ucontext_t& context) {
  const greg_t* registers = context.uc_mcontext.gregs;
  const bool writes = (registers[REG_ERR] & 2) != 0;
  if (writes || !IsInScanningFunction(registers[REG_RIP]))
    return {address, MoveWidth(context), writes};
  // Only a byte that one of its two pointers is at is surely wanted.
  const bool is_wanted = AddressOf(address) == registers[REG_RDI] ||
                         AddressOf(address) == registers[REG_RSI];
  return {address, is_wanted ? 1 : 0, false};
}

void SetSingleStep(ucontext_t& context, bool on) {
  greg_t& flags = context.uc_mcontext.gregs[REG_EFL];
  flags = on ? flags | kTrapFlag : flags & ~kTrapFlag;
}

// Its frame pointer lets an unwinder find the way back to the first stack.
extern "C" bool accel_call_on_stack(const Signal&, bool (*)(const Signal&),
                                    greg_t top);
asm(R"(
  .pushsection .text
  .type accel_call_on_stack, @function
accel_call_on_stack:
  .cfi_startproc
  pushq %rbp
  .cfi_def_cfa_offset 16
  .cfi_offset %rbp, -16
  movq %rsp, %rbp
  .cfi_def_cfa_register %rbp
  movq %rdx, %rsp
  call *%rsi
  leave
  .cfi_def_cfa %rsp, 8
  ret
  .cfi_endproc
  .size accel_call_on_stack, . - accel_call_on_stack
  .popsection
)");

// A program's alternate stack is often too small for the work of a report.
bool CallOnInterruptedStack(const Signal& signal,
                            bool (*function)(const Signal&)) {
  constexpr greg_t kRedZone = 128;
  const stack_t& stack = signal.context.uc_stack;
  const AddressRange alternate{
      AddressOf(stack.ss_sp),
      AddressOf(stack.ss_sp) + static_cast<int64_t>(stack.ss_size)};
  const greg_t interrupted = signal.context.uc_mcontext.gregs[REG_RSP];
  return alternate.Contains(AddressOf(&signal.context)) &&
                 !alternate.Contains(interrupted)
             ? accel_call_on_stack(signal, function,
                                   (interrupted - kRedZone) / 16 * 16)
             : function(signal);
}
#else
// On other processors, every touch that faults is taken for a write. A page
// that was opened stays open.
HostTouch Describe(const void* address, const ucontext_t& /*context*/) {
  return {address, 1, true};
}
void SetSingleStep(ucontext_t& /*context*/, bool /*on*/) { opened_count = 0; }
bool CallOnInterruptedStack(const Signal& signal,
                            bool (*function)(const Signal&)) {
  return function(signal);
}
#endif

// Returns whether the instruction should be tried again.
bool OnFault(const Signal& signal) {
  const auto& [address, context] = signal;
  const Registration registration = *LockedRegistration();
  const std::shared_ptr<PageFaultDelegate> delegate =
      registration.delegate.lock();
  HostTouch touch = Describe(address, context);
  touch.is_of_helper = registration.is_helper_thread();
  TouchVerdict verdict =
      delegate != nullptr ? delegate->Judge(touch) : TouchVerdict::kUnguarded;
  // Only the thread that called the operator has the user's line on its stack,
  // so a helper gives it time to report first.
  for (int tries = 0;
       verdict == TouchVerdict::kRace && touch.is_of_helper && tries < 1000;
       ++tries) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
    verdict = delegate->Judge(touch);
  }
  // The guard may have been lifted since the fault. So it is a real crash only
  // if it comes back with no page's protection changed in between.
  if (verdict == TouchVerdict::kUnguarded) {
    const std::pair fault(address, CountProtectionChanges());
    return std::exchange(last_unguarded_fault, fault) != fault;
  }
  if (verdict == TouchVerdict::kRace) verdict = delegate->Report(touch);
  if (verdict == TouchVerdict::kAllowed) {
    if (opened_count < opened_pages.size())
      opened_pages[opened_count++] = address;
    SetSingleStep(context, true);
  }
  return true;
}

bool OnStep(const Signal& signal) {
  SetSingleStep(signal.context, false);
  if (const auto delegate = LockedRegistration()->delegate.lock()) {
    for (size_t i = 0; i < opened_count; ++i)
      delegate->ClosePage(opened_pages[i]);
  }
  opened_count = 0;
  return true;
}

bool TakeSignal(int number, siginfo_t* info, void* context) {
  const bool is_ours =
      number == SIGSEGV
          ? info->si_code == SEGV_ACCERR && IsOnWatchedPage(info->si_addr)
          : info->si_code == TRAP_TRACE && opened_count > 0;
  if (!is_ours) return false;
  const int saved_errno = errno;
  const bool is_taken = CallOnInterruptedStack(
      {info->si_addr, *static_cast<ucontext_t*>(context)},
      number == SIGSEGV ? OnFault : OnStep);
  errno = saved_errno;
  return is_taken;
}

}  // namespace

void HandlePageFaults(std::weak_ptr<PageFaultDelegate> delegate) {
  static constexpr Watcher kWatcher{IsOnWatchedPage, TakeSignal};
  IsInScanningFunction(0);
  LockedRegistration()->delegate = std::move(delegate);
  accel_set_watcher(&kWatcher);
}

void RecognizeHelperThreads(bool (*is_helper_thread)()) {
  LockedRegistration()->is_helper_thread = is_helper_thread;
}

}  // namespace accel::sim::internal
