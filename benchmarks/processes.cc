// Whole programs, run from Bazel's runfiles: time in milliseconds, and peak
// resident memory in MiB.
#include <fcntl.h>
#include <spawn.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <vector>

#include "absl/log/absl_check.h"

#include "accel/benchmarks/compare.h"

namespace accel::benchmarks {
namespace {

using Command = std::vector<const char*>;

struct Cost {
  double milliseconds;
  double mebibytes;
};

Cost Run(Command command) {
  command.push_back(nullptr);
  posix_spawn_file_actions_t quiet;
  posix_spawn_file_actions_init(&quiet);
  posix_spawn_file_actions_addopen(&quiet, STDOUT_FILENO, "/dev/null", O_WRONLY,
                                   0);
  rusage usage{};
  const double nanoseconds = NanosecondsEach(1, [&] {
    pid_t child = 0;
    int status = posix_spawn(&child, command[0], &quiet, nullptr,
                             const_cast<char**>(command.data()), environ);
    ABSL_CHECK(status == 0 && wait4(child, &status, 0, &usage) == child &&
               status == 0)
        << command[0] << " failed; start this benchmark with bazel run";
  });
  posix_spawn_file_actions_destroy(&quiet);
  return {nanoseconds / 1e6, static_cast<double>(usage.ru_maxrss) / 1024};
}

void Process(benchmark::State& state, const Command& baseline,
             const Command& ours, double Cost::* figure) {
  Compare(
      state, [&] { return Run(baseline).*figure; },
      [&] { return Run(ours).*figure; });
}

Command Simulated(const char* steps) {
  return {"tools/simulate", "cuda=1", "--", "benchmarks/two_streams", steps};
}

BENCHMARK_CAPTURE(Process, ProbeTime, {"benchmarks/empty"},
                  {"tools/probe", "--json"}, &Cost::milliseconds)
    ->Iterations(21)
    ->Unit(benchmark::kMillisecond);
BENCHMARK_CAPTURE(Process, SimulatorMemoryAtTenTimes, Simulated("20000"),
                  Simulated("200000"), &Cost::mebibytes)
    ->Iterations(1)
    ->Unit(benchmark::kMillisecond);
BENCHMARK_CAPTURE(Process, SimulatorTimeAtTenTimes, Simulated("20000"),
                  Simulated("200000"), &Cost::milliseconds)
    ->Iterations(1)
    ->Unit(benchmark::kMillisecond);

}  // namespace
}  // namespace accel::benchmarks
