#pragma once

#include <set>
#include <string>
#include <vector>

#include "absl/types/span.h"

#include "accel/sim/launch/run_file.h"
#include "accel/sim/machine/machine.h"
#include "accel/sim/report/suppressions.h"

namespace accel::internal {

// What all the processes of a run have found, once it is over.
class RunResults {
 public:
  // `machine` is one like those of the processes, and `status` is the
  // program's.
  RunResults(const RunFile& file, const sim::internal::Machine& machine,
             int status);

  // Empty if a device did any work.
  const std::string& why_nothing_ran() const { return why_nothing_ran_; }

  // Those that wrote a trace of their own, beside the first process's.
  const std::vector<int>& traced_processes() const { return traced_processes_; }

  // For standard error. It is empty if there is nothing to say.
  std::string Summary(
      absl::Span<const sim::internal::Suppression> suppressions) const;
  // For standard error too: each device's peak, and its largest lines.
  std::string Peaks() const;
  // For --report.
  std::string Report() const;

 private:
  struct Entry {
    Json hazard;
    // The programs whose exit status it set.
    std::set<std::string> programs;
  };

  std::vector<Entry> entries_;
  std::set<int> matched_lines_;
  std::vector<int> traced_processes_;
  Json devices_ = Json::array();
  std::string why_nothing_ran_;
};

}  // namespace accel::internal
