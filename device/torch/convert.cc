#include "accel/device/torch/convert.h"

#include <string>

#include "absl/strings/str_cat.h"

namespace accel {

c10::DeviceType internal::TorchType(DeviceType type) {
  switch (type) {
    case DeviceType::kCpu:
      return c10::kCPU;
    case DeviceType::kCuda:
      return c10::kCUDA;
    case DeviceType::kXpu:
      return c10::kXPU;
    case DeviceType::kMps:
      return c10::kMPS;
    case DeviceType::kMlu:
    case DeviceType::kMusa:
      return c10::kPrivateUse1;
  }
  for (const c10::DeviceType known :
       {c10::kHPU, c10::kIPU, c10::kMAIA, c10::kMTIA, c10::kXLA}) {
    if (c10::DeviceTypeName(known, /*lower_case=*/true) == DeviceTypeName(type))
      return known;
  }
  return c10::kPrivateUse1;
}

absl::StatusOr<c10::Device> ToTorch(Device device) {
  if (device.index() < Device::kNoIndex ||
      device.index() > (device.is_cpu() ? 0 : kMaxDeviceIndex)) {
    return absl::OutOfRangeError(
        absl::StrCat("LibTorch cannot index ", device));
  }
  const c10::DeviceType type = internal::TorchType(device.type());
  if (type == c10::kPrivateUse1 && c10::is_privateuse1_backend_registered() &&
      c10::get_privateuse1_backend() != DeviceTypeName(device.type())) {
    return absl::FailedPreconditionError(absl::StrCat(
        "cannot use ", device, ": ", c10::get_privateuse1_backend(),
        " has taken LibTorch's one PrivateUse1 slot in this process"));
  }
  return c10::Device(type, static_cast<c10::DeviceIndex>(device.index()));
}

absl::StatusOr<Device> FromTorch(c10::Device device) {
  for (const DeviceType type : {DeviceType::kCpu, DeviceType::kCuda,
                                DeviceType::kXpu, DeviceType::kMps}) {
    if (internal::TorchType(type) == device.type())
      return Device(type, device.index());
  }
  const absl::StatusOr<Device> named =
      ParseDevice(c10::DeviceTypeName(device.type(), /*lower_case=*/true));
  // c10's own "hip" is not the type that ROCm tensors have.
  if (named.ok() && internal::TorchType(named->type()) == device.type())
    return Device(named->type(), device.index());
  return absl::InvalidArgumentError(absl::StrCat(
      "accel has no back end for LibTorch's device \"", device.str(), "\""));
}

}  // namespace accel
