// What NVML says of a device beyond its name. Each process has a machine of its
// own, so memory in use is that of the process that asks.
#include <unistd.h>

#include <cstdint>

#include "absl/strings/match.h"

#include "accel/sim/shims/cuda/device.h"
#include "accel/sim/shims/cuda/nvml.h"
#include "accel/sim/shims/cuda/properties.h"

namespace accel::sim::internal::nvml {

struct MemoryInfo {
  uint64_t total, free, used;
};

struct ProcessInfo {
  unsigned process;
  uint64_t used;
};

// The start of nvmlGpuFabricInfoV_t.
struct FabricInfo {
  unsigned version;
  unsigned char cluster[16];
  int status;
  unsigned clique;
  enum : unsigned char { kHasNoFabric } state;
};

namespace {

// Null if this process has no context on it. Asking does not start CUDA.
SimDevice* DeviceInUse(Driver& driver, int physical_index) {
  if (!driver.started()) return nullptr;
  for (const auto& device : driver.devices()) {
    if (device->physical_index == physical_index && device->initialized)
      return device.get();
  }
  return nullptr;
}

}  // namespace

extern "C" {

int nvmlSystemGetCudaDriverVersion_v2(int* version) {
  if (version == nullptr) return kInvalidArgument;
  *version = cuda::kVersion;
  return kSuccess;
}

int nvmlDeviceGetHandleByPciBusId_v2(const char* id, Handle* device) {
  return WithDriver([&](const Driver& driver) {
    if (id == nullptr || device == nullptr) return kInvalidArgument;
    for (int index = 0; index < driver.physical_count(); ++index) {
      // The domain may have four digits or eight.
      if (!absl::EndsWithIgnoreCase(id, cuda::PciBusId(index))) continue;
      *device = index + 1;
      return kSuccess;
    }
    return kNotFound;
  });
}

int nvmlDeviceGetCudaComputeCapability(Handle device, int* major, int* minor) {
  return WithDevice(device, major, [&](const Driver& driver, int) {
    if (minor == nullptr) return kInvalidArgument;
    *major = driver.profile().major_version;
    *minor = driver.profile().minor_version;
    return kSuccess;
  });
}

// PyTorch asks before it maps an expandable segment.
int nvmlDeviceGetGpuFabricInfoV(Handle device, FabricInfo* info) {
  return WithDevice(device, info, [&](const Driver&, int) {
    *info = {.version = info->version, .state = FabricInfo::kHasNoFabric};
    return kSuccess;
  });
}

int nvmlDeviceGetMemoryInfo(Handle handle, MemoryInfo* info) {
  return WithDevice(handle, info, [&](Driver& driver, int index) {
    SimDevice* const device = DeviceInUse(driver, index);
    info->total = driver.memory_bytes();
    info->used =
        device != nullptr
            ? ActiveMachine()->foreign_allocator().UsedCapacity(*device)
            : 0;
    info->free = info->total - info->used;
    return kSuccess;
  });
}

int nvmlDeviceGetComputeRunningProcesses(Handle handle, unsigned* count,
                                         ProcessInfo* processes) {
  return WithDevice(handle, count, [&](Driver& driver, int index) {
    SimDevice* const device = DeviceInUse(driver, index);
    const bool has_room = *count > 0 && processes != nullptr;
    *count = device != nullptr ? 1 : 0;
    if (device == nullptr) return kSuccess;
    if (!has_room) return kInsufficientSize;
    *processes = {
        static_cast<unsigned>(getpid()),
        static_cast<uint64_t>(
            ActiveMachine()->foreign_allocator().UsedCapacity(*device))};
    return kSuccess;
  });
}

}  // extern "C"

}  // namespace accel::sim::internal::nvml
