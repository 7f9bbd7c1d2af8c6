#include "accel/sim/launch/launch.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <iostream>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"

#include "accel/base/status_macros.h"
#include "accel/base/text.h"
#include "accel/sim/launch/simulation.h"
#include "accel/sim/machine/machine.h"

extern char** environ;

namespace accel::internal {
namespace {

namespace fs = std::filesystem;

volatile pid_t child = 0;

// The loader splits LD_PRELOAD at spaces and colons, so the library is named
// through a link in the run's own folder.
absl::Status Preload(const fs::path& scratch) {
  const fs::path folder = fs::path(ThisProgram()).parent_path();
  for (const char* name : {"libaccel_preload.so", "libaccel_simulator.so"}) {
    std::error_code error;
    if (!fs::exists(folder / name, error)) {
      return absl::FailedPreconditionError(absl::StrCat(
          name, " is not beside this program in ", Quote(folder.string()),
          "; the simulator is built only on Linux"));
    }
    fs::create_symlink(folder / name, scratch / name, error);
    if (error)
      return absl::ErrnoToStatus(error.value(),
                                 "cannot write to " + Quote(scratch.string()));
  }
  // GCC's AddressSanitizer would otherwise refuse to start behind a preloaded
  // library.
  const char* asan = std::getenv("ASAN_OPTIONS");
  setenv("ASAN_OPTIONS",
         absl::StrCat("verify_asan_link_order=0:", asan != nullptr ? asan : "")
             .c_str(),
         1);
  const char* others = std::getenv("LD_PRELOAD");
  setenv("LD_PRELOAD",
         absl::StrCat(others != nullptr ? absl::StrCat(others, ":") : "",
                      (scratch / "libaccel_preload.so").string())
             .c_str(),
         1);
  return absl::OkStatus();
}

absl::Status Describe(const std::string& spec,
                      const sim::MachineOptions& options) {
  const auto set = [](const char* variable, const absl::AlphaNum& value) {
    setenv(variable, std::string(value.Piece()).c_str(), 1);
  };
  std::string trace = options.trace_file;
  if (!trace.empty()) {
    if (!std::ofstream(trace, std::ios::app))
      return absl::ErrnoToStatus(errno,
                                 "cannot write the trace to " + Quote(trace));
    std::error_code error;
    trace = fs::absolute(trace, error).string();
    if (error)
      return absl::ErrnoToStatus(error.value(),
                                 "cannot find the current folder");
  }
  set(kSpecVariable, spec);
  set(kTraceVariable, trace);
  set(kMemoryVariable, options.memory_bytes.value_or(0));
  set(kFailAllocationVariable, options.faults.fail_allocation);
  set(kFailInitializationVariable, options.faults.fail_initialization ? 1 : 0);
  set(kRefusePinningVariable, options.faults.refuse_pinning ? 1 : 0);
  set(kLoseDeviceVariable,
      options.faults.lose_device ? options.faults.lose_device->ToString() : "");
  set(kLoseAfterVariable, options.faults.lose_after);
  return absl::OkStatus();
}

absl::StatusOr<int> SpawnAndWait(std::vector<std::string>& command) {
  std::vector<char*> arguments(command.size() + 1);
  std::ranges::transform(command, arguments.begin(),
                         [](std::string& word) { return word.data(); });
  pid_t started = 0;
  if (const int error = posix_spawnp(&started, arguments[0], nullptr, nullptr,
                                     arguments.data(), environ);
      error != 0) {
    return absl::ErrnoToStatus(error, "cannot run " + Quote(command[0]));
  }
  child = started;
  struct sigaction forward{};
  forward.sa_flags = SA_SIGINFO;
  // What the terminal sends reaches the child by itself.
  forward.sa_sigaction = [](int signal, siginfo_t* info, void*) {
    if (info->si_pid != 0) kill(child, signal);
  };
  for (const int signal : {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2})
    sigaction(signal, &forward, nullptr);
  int status = 0;
  while (waitpid(started, &status, 0) < 0) {
    if (errno != EINTR)
      return absl::ErrnoToStatus(errno, "cannot wait for " + Quote(command[0]));
  }
  return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

}  // namespace

std::string ThisProgram() {
  std::error_code unknown;
  return fs::read_symlink("/proc/self/exe", unknown);
}

absl::StatusOr<int> RunSimulated(const std::string& spec,
                                 const sim::MachineOptions& options,
                                 std::vector<std::string> command) {
  ACCEL_RETURN_IF_ERROR(
      sim::internal::Machine::Create(spec, options, Environment()).status());
  if (std::getenv(kSpecVariable) != nullptr)
    return absl::FailedPreconditionError(
        "this process is on a simulated machine already");
  const char* temporary = std::getenv("TMPDIR");
  std::string scratch =
      absl::StrCat(temporary != nullptr && *temporary == '/' &&
                           std::strpbrk(temporary, " :") == nullptr
                       ? temporary
                       : "/tmp",
                   "/accel-XXXXXX");
  if (mkdtemp(scratch.data()) == nullptr)
    return absl::ErrnoToStatus(errno, "cannot create " + Quote(scratch));
  const absl::Cleanup remove_scratch = [&scratch] {
    std::error_code ignored;
    fs::remove_all(scratch, ignored);
  };
  const std::string news_file = scratch + "/news";
  std::ofstream(news_file).close();
  setenv(kNewsVariable, news_file.c_str(), 1);
  ACCEL_RETURN_IF_ERROR(Describe(spec, options));
  ACCEL_RETURN_IF_ERROR(Preload(scratch));
  ACCEL_ASSIGN_OR_RETURN(const int status, SpawnAndWait(command));

  std::string news;
  std::getline(std::ifstream(news_file), news);
  if (news.empty())
    std::cerr << "simulate: warning: nothing was simulated, as no process was "
                 "linked to libtorch_cpu.so when it started\n";
  if (absl::StrContains(news, kHazardNews)) return kHazardStatus;
  return status == 0 && absl::StrContains(news, kFailureNews) ? kRefusalStatus
                                                              : status;
}

}  // namespace accel::internal
