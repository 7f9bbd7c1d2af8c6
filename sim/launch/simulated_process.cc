#include "accel/sim/launch/simulated_process.h"

#include <cerrno>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <sstream>
#include <utility>

#include "absl/strings/str_cat.h"

#include "accel/base/status_macros.h"
#include "accel/sim/launch/rank_contexts.h"
#include "accel/sim/launch/run_file.h"
#include "accel/sim/launch/settings.h"
#include "accel/sim/launch/verdicts.h"
#include "accel/sim/machine/active_machine.h"
#include "accel/sim/machine/substitutions.h"
#include "accel/sim/report/suppressions.h"

namespace accel::internal {
namespace {

SimulatedProcess* this_process = nullptr;

// This avoids std::cerr, which the program may have redirected.
void Print(const std::string& text) { std::fputs(text.c_str(), stderr); }

// Returns whether pytest's plug-in will find it.
bool LeaveToWatcher(Json record, const std::string& report) {
  const char* const watcher = RunVariable(kWatcherVariable);
  if (watcher == nullptr) return false;
  record["watcher"] = watcher;
  record["report"] = report;
  record["id"] =
      absl::StrCat(getpid(), "-",
                   std::chrono::system_clock::now().time_since_epoch().count());
  return AppendRecord(record);
}

// The first call copies it, since setproctitle overwrites the original.
const std::string& ProgramName() {
  static const auto* const name =
      new std::string(program_invocation_short_name);
  return *name;
}

void Report(const sim::internal::Finding& finding) {
  Json record = RecordOf(finding);
  if (finding.suppressed_by.empty()) {
    const std::string report = (std::ostringstream() << finding.hazard).str();
    record["program"] = ProgramName();
    if (LeaveToWatcher(record, report)) return;
    accel_note_hazard();
    Print(report);
  }
  AppendRecord(record);
}

}  // namespace

SimulatedProcess::SimulatedProcess(std::vector<sim::Profile> profiles)
    : run_(MapRunHeader()) {
  ProgramName();
  Require(CreateMachine(std::move(profiles)));
  this_process = this;
  GiveVerdict(Verdict::kLoaded);
}

absl::Status SimulatedProcess::CreateMachine(
    std::vector<sim::Profile> profiles) {
  const Environment environment = Environment::OfProcess();
  const char* const encoded = RunVariable(kSettingsVariable);
  ACCEL_ASSIGN_OR_RETURN(const Settings settings,
                         DecodeSettings(encoded != nullptr ? encoded : ""));
  trace_file_ = settings.trace_file;
  sim::MachineOptions options = settings.options();
  options.profiles = std::move(profiles);
  ACCEL_ASSIGN_OR_RETURN(machine_,
                         sim::internal::Machine::Create(settings.spec, options,
                                                        environment, Report));
  ACCEL_ASSIGN_OR_RETURN(auto suppressions, sim::internal::ParseSuppressions(
                                                settings.suppressions));
  machine_->SetSuppressions(std::move(suppressions));
  machine_->substitutions().SetListener(
      [](const sim::internal::Substitution& substitution) {
        if (!AppendRecord(RecordOf(substitution)) && substitution.drops_work)
          RefuseProcess(substitution.what + " is not simulated");
      });
  machine_->SetStopHandler(
      [](std::string_view why) { RefuseProcess(why, Verdict::kStopped); });
  run_.ShareDevicesOf(*machine_);
  rank_recorder_ = std::make_unique<RankRecorder>();
  machine_->SetContextListener(rank_recorder_.get());
  if (settings.values_off) machine_->values().TurnOff();
  if (settings.lists_peaks) machine_->KeepPeakOwners();
  return absl::OkStatus();
}

void SimulatedProcess::Require(const absl::Status& status) {
  if (!status.ok()) RefuseProcess(status.message());
}

// A run's file is named after its process.
std::string SimulatedProcess::MachineName() {
  char host[256] = {};
  gethostname(host, sizeof(host) - 1);
  const char* const run = RunVariable(kRunFileVariable);
  return std::string(host) + (run != nullptr ? run : "");
}

void SimulatedProcess::NoteRelease(TorchRelease release) {
  if (release <= kNewestTestedTorch) return;
  AppendRecord(
      {{"notice",
        absl::StrCat("torch ", release.major, ".", release.minor,
                     " has not been tested with this simulator, so it got the "
                     "vendors' rules for ",
                     kNewestTestedTorch.major, ".",
                     kNewestTestedTorch.minor)}});
}

void SimulatedProcess::Join() {
  if (has_joined_.exchange(true)) return;
  GiveVerdict(Verdict::kSimulated);
  if (sim::internal::Trace* const trace = machine_->trace()) {
    trace->NameFileBy([this] {
      if (!run_.has_first_process.exchange(true)) return trace_file_;
      AppendRecord({{"traced_process", getpid()}});
      return absl::StrCat(trace_file_, ".", getpid());
    });
  }
}

// A hazard is recorded once when it first happens. This adds the other times.
void SimulatedProcess::RecordRepeats() const {
  for (sim::internal::Finding& finding : machine_->hazard_log().Take()) {
    if (--finding.hazard.count > 0) AppendRecord(RecordOf(finding));
  }
}

void SimulatedProcess::RecordHiddenDevices() const {
  for (const auto& driver : machine_->drivers()) {
    if (driver->physical_count() == 0 || !driver->devices().empty()) continue;
    AppendRecord(
        {{"no_devices", absl::StrCat(driver->masks(), " hides every ",
                                     driver->profile().name, " device")}});
  }
}

void SimulatedProcess::StartAfresh() {
  RecordRepeats();
  machine_->StartAfresh();
}

void SimulatedProcess::Finish() {
  if (process_ != getpid()) return;
  RecordHiddenDevices();
  for (const auto& repeats : machine_->substitutions().TakeRepeats())
    AppendRecord(RecordOf(repeats));
  if (!has_joined_) return;
  if (const absl::Status status = machine_->Finish(); !status.ok())
    GiveVerdict(Verdict::kFailure, status.message());
  RecordRepeats();
  for (const auto& [device, shares] : machine_->OwnersOfPeaks()) {
    if (!shares.empty()) AppendRecord(RecordOf(*device, shares));
  }
}

// The preloaded library passes Python's calls on to these two.
extern "C" void accel_simulator_start_afresh() {
  if (sim::internal::ActiveMachine() != nullptr) this_process->StartAfresh();
}

extern "C" void accel_simulator_note_substitution(const char* what,
                                                  const char* by,
                                                  bool is_work) {
  using enum sim::internal::Refused;
  if (by != nullptr) {
    sim::internal::NoteReplacement(what, by);
  } else {
    sim::internal::NoteRefusal(what, is_work ? kWork : kQuestion);
  }
}

}  // namespace accel::internal
