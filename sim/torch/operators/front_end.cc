#include "accel/sim/torch/operators/front_end.h"

#include "ATen/core/Generator.h"

#include "accel/device/torch/convert.h"
#include "accel/sim/machine/active_machine.h"

namespace accel::sim::internal {
namespace {

FrontEnd* active_front_end = nullptr;
constinit thread_local FrontEnd* threads_front_end = nullptr;

}  // namespace

void SetFrontEnd(FrontEnd& front_end) { active_front_end = &front_end; }

FrontEnd& GetFrontEnd() {
  return threads_front_end != nullptr ? *threads_front_end : *active_front_end;
}

FrontEndScope::FrontEndScope(FrontEnd* front_end)
    : outer_(std::exchange(threads_front_end, front_end)) {}

FrontEndScope::~FrontEndScope() { threads_front_end = outer_; }

void FrontEnd::Submit(StreamRef stream, const Operation& operation) {
  ActiveMachine()->streams().Submit(stream, operation);
}

c10::Device TorchDevice(const SimDevice& device) {
  return {accel::internal::TorchType(device.device.type()),
          static_cast<c10::DeviceIndex>(device.device.index())};
}

at::Generator GeneratorFor(c10::Device device,
                           const std::optional<at::Generator>& given) {
  if (!given || !given->defined())
    return GetFrontEnd().DefaultGenerator(device);
  TORCH_CHECK(given->device().type() == device.type(), "Expected a '",
              device.type(), "' device type for generator but found '",
              given->device().type(), "'");
  return *given;
}

void ThrowIfError(const absl::Status& status) {
  TORCH_CHECK_WITH(OutOfMemoryError, !absl::IsResourceExhausted(status),
                   status.message());
  TORCH_CHECK(status.ok(), status.message());
}

}  // namespace accel::sim::internal
