#include "accel/device/device_backend.h"

#include "absl/base/attributes.h"
#include "absl/strings/str_cat.h"

#include "accel/device/internal/status_macros.h"

namespace accel {
namespace {

ABSL_ATTRIBUTE_NOINLINE absl::Status WhyNotUsable(const DeviceBackend& backend,
                                                  Device device) {
  if (device.type() != backend.type()) {
    return absl::InvalidArgumentError(absl::StrCat(
        "the ", DeviceTypeName(backend.type()), " back end cannot use ", device,
        ", which is another vendor's device"));
  }
  ACCEL_RETURN_IF_ERROR(RequireAvailable(backend));
  const int count = backend.DeviceCount();
  return absl::OutOfRangeError(
      absl::StrCat(device, " does not exist: ", count, " visible with ",
                   DescribeMasks(backend.visibility().masks),
                   "; use an index from 0 to ", count - 1));
}

}  // namespace

std::string_view AvailabilityStateName(Availability::State state) {
  constexpr std::string_view kNames[] = {
      "available", "not_built",      "library_not_loaded", "no_driver",
      "no_device", "hidden_by_mask", "disabled",           "unusable"};
  return kNames[static_cast<int>(state)];
}

absl::Status RequireAvailable(const DeviceBackend& backend) {
  const Availability availability = backend.availability();
  if (availability.available()) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrCat(
      DeviceTypeName(backend.type()), " is unavailable: ", availability.reason,
      availability.remedy.empty() ? "" : "; ", availability.remedy));
}

absl::StatusOr<int> ResolveIndex(const DeviceBackend& backend, Device device) {
  if (device.type() == backend.type()) {
    const int count = backend.DeviceCount();
    if (device.index() >= 0 && device.index() < count) return device.index();
    if (!device.has_index() && count > 0) return backend.CurrentDevice();
  }
  return WhyNotUsable(backend, device);
}

}  // namespace accel
