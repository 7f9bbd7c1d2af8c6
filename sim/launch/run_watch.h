#pragma once

#include <sys/types.h>

#include <chrono>
#include <set>
#include <string>
#include <vector>

#include "accel/sim/launch/run_file.h"

namespace accel::internal {

// Looks at a run from outside, for what its processes cannot tell: that one is
// not simulated, or that together they are about to fill the host.
class RunWatch {
 public:
  RunWatch(const RunHeader& header, bool values_are_off)
      : header_(header), values_are_off_(values_are_off) {}

  // `program` is the run's first process. Returns when to look again.
  std::chrono::milliseconds Look(pid_t program);

  // The programs that loaded LibTorch without the simulator.
  const std::set<std::string>& escaped() const { return escaped_; }
  // Empty unless the run's processes were killed.
  const std::string& why_stopped() const { return why_stopped_; }

 private:
  void LookForEscapes(const std::vector<pid_t>& processes);
  std::chrono::milliseconds LookAtMemory(pid_t program);

  const RunHeader& header_;
  const bool values_are_off_;
  std::chrono::steady_clock::time_point next_look_for_escapes_;
  // The auxiliary vectors of the processes that are known to be simulated. A
  // process gets a new one when it runs another program.
  std::set<std::string> simulated_;
  std::set<std::string> escaped_;
  std::string why_stopped_;
};

}  // namespace accel::internal
