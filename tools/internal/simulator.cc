// Starts the machine that `simulate` describes, for the life of the process.
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <memory>
#include <sstream>
#include <string>

#include "absl/strings/str_cat.h"

#include "accel/base/status_macros.h"
#include "accel/base/text.h"
#include "accel/sim/c10/install.h"
#include "accel/sim/launch/settings.h"
#include "accel/sim/launch/verdict_file.h"

namespace accel::internal {
namespace {

struct Run {
  VerdictFile verdicts;
  std::shared_ptr<sim::internal::Machine> machine;
  std::string trace_file;
  pid_t process = getpid();
};

Run* run = nullptr;

// This avoids std::cerr, which the program may have redirected.
void Print(const std::string& text) { std::fputs(text.c_str(), stderr); }

void OnHazard(const sim::Hazard& hazard) {
  run->verdicts.Append(Verdict::kHazard);
  Print((std::ostringstream() << hazard).str());
}

void Finish() {
  if (run->process != getpid()) return;
  if (const absl::Status status = run->machine->Finish(run->trace_file);
      !status.ok()) {
    Print(absl::StrCat("simulate: ", status.message(), "\n"));
    run->verdicts.Append(Verdict::kFailure);
  }
  for (const sim::Hazard& hazard : run->machine->TakeHazards()) {
    if (hazard.count == 1) continue;
    Print(absl::StrCat("accel: the ", sim::HazardKindName(hazard.kind), " at ",
                       Printable(hazard.second.location), " happened ",
                       hazard.count, " times\n"));
  }
}

absl::Status Start() {
  const Environment environment = Environment::OfProcess();
  ACCEL_ASSIGN_OR_RETURN(
      const Settings settings,
      DecodeSettings(environment.Get(kSettingsVariable).value_or("")));
  ACCEL_ASSIGN_OR_RETURN(run->machine, sim::internal::Machine::Create(
                                           settings.spec, settings.options(),
                                           environment, OnHazard));
  ACCEL_RETURN_IF_ERROR(sim::internal::StartMachine(run->machine));
  run->trace_file = settings.trace_file;
  const bool is_first = run->verdicts.Append(Verdict::kSimulated);
  if (!is_first && !run->trace_file.empty())
    absl::StrAppend(&run->trace_file, ".", getpid());
  std::atexit(Finish);
  return absl::OkStatus();
}

}  // namespace

extern "C" void accel_simulator_start(const char* run_folder) {
  run = new Run{VerdictFile(run_folder)};
  if (const absl::Status status = Start(); !status.ok())
    run->verdicts.Refuse(status.message());
}

}  // namespace accel::internal
