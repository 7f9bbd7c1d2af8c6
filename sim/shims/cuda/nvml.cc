// Listing devices with NVML. Both front ends use this.
#include "accel/sim/shims/cuda/nvml.h"

#include <string_view>

#include "absl/strings/str_format.h"

namespace accel::sim::internal::nvml {
namespace {

bool HasDriver() {
  return WithDriver([](const Driver&) { return kSuccess; }) == kSuccess;
}

Error WriteText(char* out, unsigned size, std::string_view text) {
  if (size <= text.size()) return kInsufficientSize;
  absl::SNPrintF(out, size, "%s", text);
  return kSuccess;
}

}  // namespace

extern "C" {

int nvmlInit_v2() { return HasDriver() ? kSuccess : kDriverNotLoaded; }
int nvmlInitWithFlags(unsigned /*flags*/) {
  return HasDriver() ? kSuccess : kDriverNotLoaded;
}
int nvmlShutdown() { return HasDriver() ? kSuccess : kUninitialized; }

int nvmlDeviceGetCount_v2(unsigned* count) {
  return WithDriver([&](const Driver& driver) {
    if (count == nullptr) return kInvalidArgument;
    *count = driver.physical_count();
    return kSuccess;
  });
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, Handle* device) {
  return WithDevice(Handle{index} + 1, device, [&](const Driver&, int) {
    *device = Handle{index} + 1;
    return kSuccess;
  });
}

int nvmlDeviceGetIndex(Handle device, unsigned* index) {
  return WithDevice(device, index, [&](const Driver&, int physical_index) {
    *index = physical_index;
    return kSuccess;
  });
}

int nvmlDeviceGetUUID(Handle device, char* uuid, unsigned size) {
  return WithDevice(device, uuid, [&](const Driver& driver, int index) {
    return WriteText(uuid, size, driver.Uuid(index));
  });
}

int nvmlDeviceGetName(Handle device, char* name, unsigned size) {
  return WithDevice(device, name, [&](const Driver& driver, int) {
    return WriteText(name, size, driver.profile().device_name);
  });
}

}  // extern "C"

}  // namespace accel::sim::internal::nvml
