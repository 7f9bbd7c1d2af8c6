// The watcher's handler stays installed, and its two signals are never blocked.
// What the program asks for them is only noted, and is acted on for the signals
// that the watcher does not take.
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/select.h>
#include <ucontext.h>
#include <unistd.h>

#include <initializer_list>

#include "accel/sim/shims/libc/next.h"
#include "accel/sim/shims/libc/watcher.h"

namespace accel::sim::internal {
namespace {

using Action = struct sigaction;
using Handler = void (*)(int);
using SetAction = int(int, const Action*, Action*);
using SetHandler = Handler(int, Handler);
using SetMask = int(int, const sigset_t*, sigset_t*);

using Suspend = int(const sigset_t*);
using Poll = int(pollfd*, nfds_t, const timespec*, const sigset_t*);
using Select = int(int, fd_set*, fd_set*, fd_set*, const timespec*,
                   const sigset_t*);
using WaitForEvents = int(int, epoll_event*, int, int, const sigset_t*);

struct SignalFunctions {
  Suspend* suspend = Next<Suspend>("sigsuspend");
  Poll* poll = Next<Poll>("ppoll");
  Select* select = Next<Select>("pselect");
  WaitForEvents* wait_for_events = Next<WaitForEvents>("epoll_pwait");
  SetAction* set_action = Next<SetAction>("sigaction");
  SetHandler* set_handler = Next<SetHandler>("signal");
  SetHandler* set_handler_once = Next<SetHandler>("__sysv_signal");
  SetMask* set_process_mask = Next<SetMask>("sigprocmask");
  SetMask* set_thread_mask = Next<SetMask>("pthread_sigmask");
};

const SignalFunctions& Real() {
  static const SignalFunctions functions;
  return functions;
}
__attribute__((constructor)) void FindSignalFunctions() { Real(); }

constinit Action programs_segv{};
constinit Action programs_trap{};
// A child of vfork shares this memory, but not the handlers.
constinit pid_t watched_process = 0;

Action& ProgramsAction(int signal) {
  return signal == SIGSEGV ? programs_segv : programs_trap;
}

bool IsHeldByWatcher(int signal) {
  return (signal == SIGSEGV || signal == SIGTRAP) &&
         watched_process == getpid();
}

sigset_t WithoutWatchedSignals(sigset_t signals) {
  sigdelset(&signals, SIGSEGV);
  sigdelset(&signals, SIGTRAP);
  return signals;
}

int ChangeMask(SetMask* set, int how, const sigset_t* signals, sigset_t* old) {
  if (signals == nullptr || how == SIG_UNBLOCK) return set(how, signals, old);
  const sigset_t allowed = WithoutWatchedSignals(*signals);
  return set(how, &allowed, old);
}

// `wait` takes the mask under which handlers run while it waits.
template <typename Wait>
int WaitWithMask(const sigset_t* signals, Wait wait) {
  if (signals == nullptr) return wait(nullptr);
  const sigset_t allowed = WithoutWatchedSignals(*signals);
  return wait(&allowed);
}

// The kernel never sends this one. It is blocked in place of SIGSEGV while the
// program's handler runs, and so a jump out of the handler unblocks it too.
constexpr int kMarkOfHandler = SIGSTKFLT;
constinit thread_local bool may_be_in_handler = false;

// Does what the kernel would have done with the program's action.
void Deliver(int signal, siginfo_t* info, ucontext_t* context) {
  const Action action = ProgramsAction(signal);
  const bool was_sent = info->si_code <= 0;
  if (action.sa_handler == SIG_IGN && was_sent) return;
  const bool has_handler_crashed =
      signal == SIGSEGV && !was_sent && may_be_in_handler &&
      sigismember(&context->uc_sigmask, kMarkOfHandler) == 1;
  if (action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN ||
      has_handler_crashed) {
    const Action fatal{};
    Real().set_action(signal, &fatal, nullptr);
    // A fault comes again by itself, and leaves a truer core dump.
    if (was_sent || signal != SIGSEGV) raise(signal);
    return;
  }
  if ((action.sa_flags & SA_RESETHAND) != 0) ProgramsAction(signal) = {};
  sigset_t blocked;
  sigemptyset(&blocked);
  sigorset(&blocked, &context->uc_sigmask, &action.sa_mask);
  blocked = WithoutWatchedSignals(blocked);
  may_be_in_handler = signal == SIGSEGV && (action.sa_flags & SA_NODEFER) == 0;
  if (may_be_in_handler) sigaddset(&blocked, kMarkOfHandler);
  Real().set_thread_mask(SIG_SETMASK, &blocked, nullptr);
  if ((action.sa_flags & SA_SIGINFO) != 0) {
    action.sa_sigaction(signal, info, context);
  } else {
    action.sa_handler(signal);
  }
  may_be_in_handler = false;
}

void OnSignal(int signal, siginfo_t* info, void* context) {
  if (!active_watcher.load()->takes(signal, info, context))
    Deliver(signal, info, static_cast<ucontext_t*>(context));
}

Handler ReplaceHandler(int signal, Handler handler, int flags) {
  Action& action = ProgramsAction(signal);
  const Handler old = action.sa_handler;
  action = {};
  action.sa_handler = handler;
  action.sa_flags = flags;
  return old;
}

}  // namespace

extern "C" void accel_set_watcher(const Watcher* watcher) {
  if (active_watcher.exchange(watcher) != nullptr) return;
  Action ours{};
  ours.sa_sigaction = OnSignal;
  // Only a handler on the alternate stack can see the ordinary one overflow.
  ours.sa_flags = SA_SIGINFO | SA_RESTART | SA_ONSTACK;
  sigfillset(&ours.sa_mask);
  for (const int signal : {SIGSEGV, SIGTRAP})
    Real().set_action(signal, &ours, &ProgramsAction(signal));
  watched_process = getpid();
  pthread_atfork(nullptr, nullptr, [] { watched_process = getpid(); });
}

SetAction Sigaction asm("sigaction");
int Sigaction(int signal, const Action* wanted, Action* old) {
  Action action = wanted != nullptr ? *wanted : Action{};
  if (IsHeldByWatcher(signal)) {
    if (old != nullptr) *old = ProgramsAction(signal);
    if (wanted != nullptr) ProgramsAction(signal) = action;
    return 0;
  }
  action.sa_mask = WithoutWatchedSignals(action.sa_mask);
  return Real().set_action(signal, wanted != nullptr ? &action : nullptr, old);
}

SetHandler Signal asm("signal");
Handler Signal(int signal, Handler handler) {
  return IsHeldByWatcher(signal) ? ReplaceHandler(signal, handler, SA_RESTART)
                                 : Real().set_handler(signal, handler);
}

// This is what strict C calls signal.
SetHandler SystemVSignal asm("__sysv_signal");
Handler SystemVSignal(int signal, Handler handler) {
  return IsHeldByWatcher(signal)
             ? ReplaceHandler(signal, handler, SA_RESETHAND | SA_NODEFER)
             : Real().set_handler_once(signal, handler);
}

SetMask Sigprocmask asm("sigprocmask");
int Sigprocmask(int how, const sigset_t* signals, sigset_t* old) {
  return ChangeMask(Real().set_process_mask, how, signals, old);
}

SetMask PthreadSigmask asm("pthread_sigmask");
int PthreadSigmask(int how, const sigset_t* signals, sigset_t* old) {
  return ChangeMask(Real().set_thread_mask, how, signals, old);
}

Suspend Sigsuspend asm("sigsuspend");
int Sigsuspend(const sigset_t* signals) {
  return WaitWithMask(signals, Real().suspend);
}

Poll Ppoll asm("ppoll");
int Ppoll(pollfd* files, nfds_t count, const timespec* time,
          const sigset_t* signals) {
  return WaitWithMask(signals, [&](const sigset_t* allowed) {
    return Real().poll(files, count, time, allowed);
  });
}

Select Pselect asm("pselect");
int Pselect(int count, fd_set* reading, fd_set* writing, fd_set* failing,
            const timespec* time, const sigset_t* signals) {
  return WaitWithMask(signals, [&](const sigset_t* allowed) {
    return Real().select(count, reading, writing, failing, time, allowed);
  });
}

WaitForEvents EpollPwait asm("epoll_pwait");
int EpollPwait(int file, epoll_event* events, int count, int milliseconds,
               const sigset_t* signals) {
  return WaitWithMask(signals, [&](const sigset_t* allowed) {
    return Real().wait_for_events(file, events, count, milliseconds, allowed);
  });
}

}  // namespace accel::sim::internal
