#include "accel/sim/kernels/front_end.h"

#include "accel/device/torch/convert.h"

namespace accel::sim::internal {
namespace {

FrontEnd* active_front_end = nullptr;

}  // namespace

void SetFrontEnd(FrontEnd& front_end) { active_front_end = &front_end; }

FrontEnd& GetFrontEnd() { return *active_front_end; }

c10::Device TorchDevice(const SimDevice& device) {
  return {accel::internal::TorchType(device.device.type()),
          static_cast<c10::DeviceIndex>(device.device.index())};
}

void ThrowIfError(const absl::Status& status) {
  TORCH_CHECK_WITH(OutOfMemoryError, !absl::IsResourceExhausted(status),
                   status.message());
  TORCH_CHECK(status.ok(), status.message());
}

}  // namespace accel::sim::internal
