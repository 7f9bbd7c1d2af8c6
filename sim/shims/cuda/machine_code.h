// Device code that has no PTX cannot be run.
#pragma once

#include <memory>
#include <string_view>

#include "accel/sim/shims/cuda/graph.h"

namespace accel::sim::internal::cuda {

// As Refuse, unless the thread has a MachineCodeWatch.
[[noreturn]] void RefuseMachineCode(std::string_view what);

// A CUDA runtime that is linked statically asks for the driver's private
// interface once. From then on its launches fail where no stand-in sees them.
[[noreturn]] void RefusePrivateInterface();
bool MayLaunchesFailUnseen();

// Whether this thread's watch has met machine code, so that what the thread
// computes from now on will be thrown away.
bool IsAttemptAbandoned();

// For a graph's node. It does nothing if a watch that lives now meets machine
// code, since the caller then starts afresh.
Runner UnlessAbandoned(Runner run);

// For a caller that has another way to get the results. While one lives, its
// thread's launches of machine code do nothing. Its other calls for machine
// code still fail, but the run does not.
class MachineCodeWatch {
 public:
  MachineCodeWatch();
  MachineCodeWatch(const MachineCodeWatch&) = delete;
  MachineCodeWatch& operator=(const MachineCodeWatch&) = delete;
  ~MachineCodeWatch();

  bool has_met_any() const { return *has_met_any_; }

 private:
  friend void RefuseMachineCode(std::string_view what);
  friend Runner UnlessAbandoned(Runner run);

  MachineCodeWatch* const outer_;
  const std::shared_ptr<bool> has_met_any_ = std::make_shared<bool>(false);
};

}  // namespace accel::sim::internal::cuda
