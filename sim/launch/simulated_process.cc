#include "accel/sim/launch/simulated_process.h"

#include <fcntl.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <sstream>
#include <utility>

#include "absl/strings/str_cat.h"

#include "accel/base/status_macros.h"
#include "accel/sim/host/known_values.h"
#include "accel/sim/launch/run_file.h"
#include "accel/sim/launch/settings.h"
#include "accel/sim/launch/verdicts.h"
#include "accel/sim/report/suppressions.h"

namespace accel::internal {
namespace {

// This avoids std::cerr, which the program may have redirected.
void Print(const std::string& text) { std::fputs(text.c_str(), stderr); }

bool AppendToHazardFile(const std::string& report) {
  const char* const path = std::getenv(kHazardFileVariable);
  const int file =
      path != nullptr ? open(path, O_WRONLY | O_APPEND | O_CLOEXEC) : -1;
  if (file < 0) return false;
  const bool written =
      write(file, report.data(), report.size()) == std::ssize(report);
  close(file);
  return written;
}

void Report(const sim::internal::Finding& finding) {
  Json record = RecordOf(finding);
  const std::string report = (std::ostringstream() << finding.hazard).str();
  if (finding.suppressed_by.empty() && !AppendToHazardFile(report)) {
    accel_note_hazard();
    Print(report);
    record["fails"] = program_invocation_short_name;
  }
  AppendRecord(record);
}

}  // namespace

SimulatedProcess::SimulatedProcess(std::vector<sim::Profile> profiles)
    : run_(MapRunHeader()) {
  Require(CreateMachine(std::move(profiles)));
  GiveVerdict(Verdict::kLoaded);
}

absl::Status SimulatedProcess::CreateMachine(
    std::vector<sim::Profile> profiles) {
  const Environment environment = Environment::OfProcess();
  ACCEL_ASSIGN_OR_RETURN(
      const Settings settings,
      DecodeSettings(environment.Get(kSettingsVariable).value_or("")));
  trace_file_ = settings.trace_file;
  sim::MachineOptions options = settings.options();
  options.profiles = std::move(profiles);
  ACCEL_ASSIGN_OR_RETURN(machine_,
                         sim::internal::Machine::Create(settings.spec, options,
                                                        environment, Report));
  ACCEL_ASSIGN_OR_RETURN(auto suppressions, sim::internal::ParseSuppressions(
                                                settings.suppressions));
  machine_->hazard_log().SetSuppressions(std::move(suppressions));
  run_.CountUsageOf(*machine_);
  sim::internal::values_are_off = settings.values_off;
  if (settings.lists_peaks) machine_->KeepPeakOwners();
  return absl::OkStatus();
}

void SimulatedProcess::Require(const absl::Status& status) {
  if (!status.ok()) RefuseProcess(status.message());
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
  if (!has_joined_) return;
  if (const absl::Status status = machine_->Finish(); !status.ok())
    GiveVerdict(Verdict::kFailure, status.message());
  RecordRepeats();
  for (const auto& [device, shares] : machine_->OwnersOfPeaks()) {
    if (!shares.empty()) AppendRecord(RecordOf(*device, shares));
  }
}

}  // namespace accel::internal
