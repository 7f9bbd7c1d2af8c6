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

#include "accel/sim/shims/libc/interpose.h"
#include "accel/sim/shims/libc/watcher.h"

namespace accel::sim::internal {
namespace {

using Action = struct sigaction;
using Handler = void (*)(int);
using SetMask = int(int, const sigset_t*, sigset_t*);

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

Handler ReplaceHandler(int signal, Handler handler, int flags) {
  Action& action = ProgramsAction(signal);
  const Handler old = action.sa_handler;
  action = {};
  action.sa_handler = handler;
  action.sa_flags = flags;
  return old;
}

}  // namespace

ACCEL_INTERPOSE(int, sigaction, int signal, const Action* wanted, Action* old) {
  Action action = wanted != nullptr ? *wanted : Action{};
  if (IsHeldByWatcher(signal)) {
    if (old != nullptr) *old = ProgramsAction(signal);
    if (wanted != nullptr) ProgramsAction(signal) = action;
    return 0;
  }
  action.sa_mask = WithoutWatchedSignals(action.sa_mask);
  return ACCEL_NEXT(sigaction)(signal, wanted != nullptr ? &action : nullptr,
                               old);
}

ACCEL_INTERPOSE(Handler, signal, int signal, Handler handler) {
  return IsHeldByWatcher(signal) ? ReplaceHandler(signal, handler, SA_RESTART)
                                 : ACCEL_NEXT(signal)(signal, handler);
}

// This is what strict C calls signal.
ACCEL_INTERPOSE(Handler, __sysv_signal, int signal, Handler handler) {
  return IsHeldByWatcher(signal)
             ? ReplaceHandler(signal, handler, SA_RESETHAND | SA_NODEFER)
             : ACCEL_NEXT(__sysv_signal)(signal, handler);
}

ACCEL_INTERPOSE(int, sigprocmask, int how, const sigset_t* signals,
                sigset_t* old) {
  return ChangeMask(ACCEL_NEXT(sigprocmask), how, signals, old);
}

ACCEL_INTERPOSE(int, pthread_sigmask, int how, const sigset_t* signals,
                sigset_t* old) {
  return ChangeMask(ACCEL_NEXT(pthread_sigmask), how, signals, old);
}

ACCEL_INTERPOSE(int, sigsuspend, const sigset_t* signals) {
  return WaitWithMask(signals, ACCEL_NEXT(sigsuspend));
}

ACCEL_INTERPOSE(int, ppoll, pollfd* files, nfds_t count, const timespec* time,
                const sigset_t* signals) {
  return WaitWithMask(signals, [&](const sigset_t* allowed) {
    return ACCEL_NEXT(ppoll)(files, count, time, allowed);
  });
}

ACCEL_INTERPOSE(int, pselect, int count, fd_set* reading, fd_set* writing,
                fd_set* failing, const timespec* time,
                const sigset_t* signals) {
  return WaitWithMask(signals, [&](const sigset_t* allowed) {
    return ACCEL_NEXT(pselect)(count, reading, writing, failing, time, allowed);
  });
}

ACCEL_INTERPOSE(int, epoll_pwait, int file, epoll_event* events, int count,
                int milliseconds, const sigset_t* signals) {
  return WaitWithMask(signals, [&](const sigset_t* allowed) {
    return ACCEL_NEXT(epoll_pwait)(file, events, count, milliseconds, allowed);
  });
}

namespace {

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
    ACCEL_NEXT(sigaction)(signal, &fatal, nullptr);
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
  ACCEL_NEXT(pthread_sigmask)(SIG_SETMASK, &blocked, nullptr);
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

}  // namespace

extern "C" void accel_set_watcher(const Watcher* watcher) {
  if (active_watcher.exchange(watcher) != nullptr) return;
  Action ours{};
  ours.sa_sigaction = OnSignal;
  // Only a handler on the alternate stack can see the ordinary one overflow.
  ours.sa_flags = SA_SIGINFO | SA_RESTART | SA_ONSTACK;
  sigfillset(&ours.sa_mask);
  for (const int signal : {SIGSEGV, SIGTRAP})
    ACCEL_NEXT(sigaction)(signal, &ours, &ProgramsAction(signal));
  watched_process = getpid();
  pthread_atfork(nullptr, nullptr, [] { watched_process = getpid(); });
}

}  // namespace accel::sim::internal
