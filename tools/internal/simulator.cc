// Starts the machine that `simulate` describes, for the life of the process.
#include <unistd.h>

#include <cstdlib>
#include <sstream>
#include <string>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"

#include "accel/base/text.h"
#include "accel/sim/c10/install.h"
#include "accel/sim/launch/news.h"

namespace accel::internal {
namespace {

struct Run {
  std::shared_ptr<sim::internal::Machine> machine;
  std::string trace_file;
  pid_t process = getpid();
};

Run* run = nullptr;

// `simulate` has checked the values.
sim::MachineOptions ReadOptions(const Environment& environment) {
  const auto number = [&](const char* variable) {
    int64_t value = 0;
    return absl::SimpleAtoi(environment.Get(variable).value_or(""), &value)
               ? value
               : 0;
  };
  sim::MachineOptions options{
      .faults = {.fail_initialization =
                     number(kFailInitializationVariable) != 0,
                 .fail_allocation = number(kFailAllocationVariable),
                 .refuse_pinning = number(kRefusePinningVariable) != 0,
                 .lose_after = number(kLoseAfterVariable)},
      .trace_file = environment.Get(kTraceVariable).value_or("")};
  if (const int64_t bytes = number(kMemoryVariable); bytes > 0)
    options.memory_bytes = bytes;
  if (const auto device =
          ParseDevice(environment.Get(kLoseDeviceVariable).value_or(""));
      device.ok())
    options.faults.lose_device = *device;
  return options;
}

// Not through std::cerr, which the program may have redirected.
void Print(const std::string& text) { std::fputs(text.c_str(), stderr); }

void OnHazard(const sim::Hazard& hazard) {
  SendNews(kHazardNews);
  Print((std::ostringstream() << hazard).str());
}

void Finish() {
  if (run->process != getpid()) return;
  if (const absl::Status status = run->machine->Finish(run->trace_file);
      !status.ok()) {
    Print(absl::StrCat("simulate: ", status.message(), "\n"));
    SendNews(kFailureNews);
  }
  for (const sim::Hazard& hazard : run->machine->TakeHazards()) {
    if (hazard.count == 1) continue;
    Print(absl::StrCat("accel: the ", sim::HazardKindName(hazard.kind), " at ",
                       Printable(hazard.second.location), " happened ",
                       hazard.count, " times\n"));
  }
}

}  // namespace

extern "C" void accel_simulator_start() {
  const Environment environment = Environment::OfProcess();
  const sim::MachineOptions options = ReadOptions(environment);
  auto machine = sim::internal::Machine::Create(
      environment.Get(kSpecVariable).value_or(""), options, environment,
      OnHazard);
  const absl::Status status =
      machine.ok() ? sim::internal::StartMachine(*machine) : machine.status();
  if (!status.ok()) Refuse(std::string(status.message()).c_str());
  run = new Run{*std::move(machine), options.trace_file};
  if (!SendNews(kStartedNews) && !run->trace_file.empty())
    absl::StrAppend(&run->trace_file, ".", getpid());
  std::atexit(Finish);
}

}  // namespace accel::internal
