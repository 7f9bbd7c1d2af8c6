#include "accel/sim/launch/child_process.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <tuple>

#include "absl/time/time.h"

#include "accel/base/status_macros.h"
#include "accel/base/text.h"

namespace accel::internal {
namespace {

// Like fork, but the child dies with this process.
pid_t ForkDependent() {
  const pid_t parent = getpid();
  const pid_t child = fork();
  if (child == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent) _exit(1);
  }
  return child;
}

// Nothing in a signal says whether it was sent to this process or to its whole
// group. So another member of the group is asked whether it got one too. The
// signals must be blocked when this is made.
class GroupWitness {
 public:
  GroupWitness() {
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) return;
    process_ = ForkDependent();
    if (process_ == 0) Serve(ends[1]);
    close(ends[1]);
    socket_ = ends[0];
  }
  GroupWitness(const GroupWitness&) = delete;
  GroupWitness& operator=(const GroupWitness&) = delete;
  ~GroupWitness() {
    if (socket_ >= 0) close(socket_);
    if (process_ < 0) return;
    kill(process_, SIGKILL);
    waitpid(process_, nullptr, 0);
  }

  bool AlsoGot(int signal) const {
    char message = static_cast<char>(signal);
    return send(socket_, &message, 1, MSG_NOSIGNAL) == 1 &&
           read(socket_, &message, 1) == 1 && message != 0;
  }

 private:
  [[noreturn]] static void Serve(int socket) {
    // pkill and killall must not take it for simulate.
    prctl(PR_SET_NAME, "signal-witness");
    std::memset(program_invocation_name, '-',
                std::strlen(program_invocation_name));
    for (char signal = 0; read(socket, &signal, 1) == 1;) {
      sigset_t wanted;
      sigemptyset(&wanted);
      sigaddset(&wanted, signal);
      // The members of a group are sent it one after another.
      constexpr timespec kPatience{0, 20'000'000};
      const char got = sigtimedwait(&wanted, nullptr, &kPatience) > 0 ? 1 : 0;
      std::ignore = write(socket, &got, 1);
    }
    _exit(0);
  }

  pid_t process_ = -1;
  int socket_ = -1;
};

// The child gets the mask and the action for SIGCHLD that this process had.
absl::StatusOr<pid_t> Start(std::vector<std::string>& command,
                            const sigset_t& mask, void (*on_child)(int)) {
  std::vector<char*> arguments(command.size() + 1);
  std::ranges::transform(command, arguments.begin(),
                         [](std::string& word) { return word.data(); });
  const std::string failure = "cannot run " + Quote(command[0]);
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) return absl::ErrnoToStatus(errno, failure);
  const pid_t child = ForkDependent();
  if (child == 0) {
    signal(SIGCHLD, on_child);
    sigprocmask(SIG_SETMASK, &mask, nullptr);
    execvp(arguments[0], arguments.data());
    std::ignore = write(ends[1], &errno, sizeof(int));
    _exit(1);
  }
  int error = child < 0 ? errno : 0;
  close(ends[1]);
  if (read(ends[0], &error, sizeof(error)) > 0) waitpid(child, nullptr, 0);
  close(ends[0]);
  if (error != 0) return absl::ErrnoToStatus(error, failure);
  return child;
}

}  // namespace

// The signals stay blocked afterwards, so that one which ends the child does
// not also stop its results from being written.
absl::StatusOr<int> RunChild(
    std::vector<std::string> command,
    absl::FunctionRef<std::chrono::milliseconds(pid_t child)> look) {
  sigset_t awaited;
  sigemptyset(&awaited);
  for (const int number :
       {SIGCHLD, SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2})
    sigaddset(&awaited, number);
  sigset_t mask;
  sigprocmask(SIG_BLOCK, &awaited, &mask);
  ACCEL_ASSIGN_OR_RETURN(const pid_t child,
                         Start(command, mask, signal(SIGCHLD, SIG_DFL)));
  // The results must be written even if standard error's reader has gone.
  signal(SIGPIPE, SIG_IGN);
  const GroupWitness witness;
  int status = 0;
  for (pid_t ended = 0; ended != child;) {
    const timespec pause = absl::ToTimespec(absl::FromChrono(look(child)));
    const int number = sigtimedwait(&awaited, nullptr, &pause);
    if (number > 0 && number != SIGCHLD &&
        (!witness.AlsoGot(number) || getpgid(child) != getpgrp()))
      kill(child, number);
    ended = waitpid(child, &status, WNOHANG);
    if (ended < 0)
      return absl::ErrnoToStatus(errno, "cannot wait for " + Quote(command[0]));
  }
  return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

}  // namespace accel::internal
