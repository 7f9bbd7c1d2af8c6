// Runs an unmodified LibTorch program on a simulated machine.
#include <algorithm>
#include <filesystem>
#include <iostream>
#include <string>
#include <vector>

#include "absl/flags/flag.h"
#include "absl/strings/match.h"

#include "accel/base/status_macros.h"
#include "accel/base/text.h"
#include "accel/sim/launch/launch.h"
#include "accel/sim/launch/protocol.h"
#include "accel/tools/internal/flags.h"

ABSL_FLAG(std::string, trace, "",
          "Write a Chrome trace of virtual time to this file, for Perfetto.");
ABSL_FLAG(std::string, memory, "", "Each device's memory, such as 8GiB.");
ABSL_FLAG(int64_t, fail_allocation, 0,
          "Fail the Nth device allocation, counting from 1.");
ABSL_FLAG(bool, fail_initialization, false,
          "Count the devices, but let none start.");
ABSL_FLAG(bool, refuse_pinning, false,
          "Fail every allocation of pinned memory.");
ABSL_FLAG(std::optional<accel::Device>, lose_device, std::nullopt,
          "Lose this device, such as cuda:1.");
ABSL_FLAG(int64_t, lose_after, 0, "How many operators that device runs first.");

namespace accel::internal {
namespace {

constexpr char kUsage[] = R"(usage: simulate [FLAGS] SPEC -- PROGRAM [ARGS...]

SPEC is a machine such as cuda=4 or cuda=2,xpu=1; the vendors are cuda, rocm,
xpu, mps, mlu and musa. The exit status is the program's, 66 after a hazard,
or 125 when simulate itself fails.)";

// A launcher on PATH and Bazel's own --run_under paths stay as they are.
std::string Program(const std::string& name) {
  std::error_code absent;
  return absl::StrContains(name, '/') && !std::filesystem::exists(name, absent)
             ? UserPath(name)
             : name;
}

absl::StatusOr<int> Simulate(int argc, char** argv) {
  char** const end = argv + argc;
  char** const dashes = std::find(argv, end, std::string_view("--"));
  ACCEL_ASSIGN_OR_RETURN(
      std::vector<std::string> words,
      ParseFlags(absl::MakeSpan(argv, dashes), kUsage, "simulate.cc"));
  if (dashes != end) words.insert(words.end(), dashes + 1, end);
  if (words.size() < 2)
    return absl::InvalidArgumentError(
        std::string("a machine spec and a program are needed\n") + kUsage);
  if (absl::GetFlag(FLAGS_lose_after) != 0 && !absl::GetFlag(FLAGS_lose_device))
    return absl::InvalidArgumentError("--lose_after needs --lose_device");

  Settings settings{.spec = words[0],
                    .faults = {absl::GetFlag(FLAGS_fail_initialization),
                               absl::GetFlag(FLAGS_fail_allocation),
                               absl::GetFlag(FLAGS_refuse_pinning),
                               absl::GetFlag(FLAGS_lose_device),
                               absl::GetFlag(FLAGS_lose_after)},
                    .trace_file = UserPath(absl::GetFlag(FLAGS_trace))};
  if (const std::string memory = absl::GetFlag(FLAGS_memory); !memory.empty()) {
    ACCEL_ASSIGN_OR_RETURN(settings.memory_bytes, ParseBytes(memory));
  }
  words[1] = Program(words[1]);
  return RunSimulated(settings, {words.begin() + 1, words.end()});
}

}  // namespace
}  // namespace accel::internal

int main(int argc, char** argv) {
  const absl::StatusOr<int> status = accel::internal::Simulate(argc, argv);
  if (status.ok()) return *status;
  std::cerr << "simulate: " << status.status().message() << "\n";
  return accel::internal::kRefusalStatus;
}
