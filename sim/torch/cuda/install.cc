#include "accel/sim/torch/cuda/install.h"

#include "c10/util/Exception.h"

#include "accel/device/torch/errors.h"
#include "accel/sim/machine/active_machine.h"
#include "accel/sim/torch/cuda/cuda_front_end.h"
#include "accel/sim/torch/cuda/custom_operators.h"
#include "accel/sim/torch/cuda/operator_table.h"
#include "accel/sim/torch/operators/autograd_stacks.h"
#include "accel/sim/torch/operators/host_buffers.h"

namespace accel::sim::internal {
namespace {

// The dispatcher warns when a kernel is replaced.
class IgnoreWarnings final : public c10::WarningHandler {
  void process(const c10::Warning& /*warning*/) override {}
};

}  // namespace

absl::Status ServeCudaBuild() {
  return CatchTorchErrors([] {
    SetFrontEnd(CudaFrontEnd());
    InstallPageableAllocator();
    ActiveMachine()->SetStackCapturer(CaptureStackThroughAutograd);
    IgnoreWarnings ignore;
    const c10::WarningUtils::WarningHandlerGuard quiet(&ignore);
    ReplaceCudaOperators();
    ServeCustomOperators();
  });
}

}  // namespace accel::sim::internal
