#include "accel/sim/shims/cuda/machine_code.h"

#include <atomic>
#include <utility>

#include "accel/sim/shims/cuda/errors.h"
#include "accel/sim/shims/cuda/idle_run.h"

namespace accel::sim::internal::cuda {
namespace {

constinit thread_local MachineCodeWatch* machine_code_watch = nullptr;
constinit std::atomic<bool> may_launches_fail_unseen = false;

}  // namespace

void RefuseMachineCode(std::string_view what) {
  if (machine_code_watch == nullptr || IdleRun::Current() != nullptr)
    Refuse(what);
  *machine_code_watch->has_met_any_ = true;
  throw Failure(kNoCodeForDevice);
}

void RefusePrivateInterface() {
  if (machine_code_watch != nullptr && IdleRun::Current() == nullptr)
    may_launches_fail_unseen = true;
  RefuseMachineCode(
      "the driver's private interface (cuGetExportTable, which cuBLAS, "
      "cuDNN and a statically linked CUDA runtime need)");
}

bool MayLaunchesFailUnseen() { return may_launches_fail_unseen; }

bool IsAttemptAbandoned() {
  return machine_code_watch != nullptr && machine_code_watch->has_met_any();
}

Runner UnlessAbandoned(Runner run) {
  for (const MachineCodeWatch* watch = machine_code_watch; watch != nullptr;
       watch = watch->outer_)
    run = [inner = std::move(run),
           is_abandoned = watch->has_met_any_](StreamRef stream) {
      if (!*is_abandoned) inner(stream);
    };
  return run;
}

MachineCodeWatch::MachineCodeWatch()
    : outer_(std::exchange(machine_code_watch, this)) {}

MachineCodeWatch::~MachineCodeWatch() {
  machine_code_watch = outer_;
  if (has_met_any()) LastError() = kSuccess;
}

}  // namespace accel::sim::internal::cuda
