// What NVML says of the driver and of each card, beyond its name.
#include <sys/sysinfo.h>

#include <algorithm>
#include <cstdint>

#include "absl/strings/match.h"

#include "accel/sim/shims/cuda/nvml.h"

namespace accel::sim::internal::nvml {

// The first two revisions end before `id`.
struct PciInfo {
  char short_id[16];
  unsigned domain, bus, device, device_and_vendor, subsystem;
  char id[32];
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

template <typename Matches>
int FindDevice(const char* id, Handle* device, Matches matches) {
  return WithDriver([&](const Driver& driver) {
    if (id == nullptr || device == nullptr) return kInvalidArgument;
    for (int index = 0; index < driver.physical_count(); ++index) {
      if (!matches(driver, index)) continue;
      *device = index + 1;
      return kSuccess;
    }
    return kNotFound;
  });
}

int GetPciInfo(Handle device, PciInfo* info, bool has_long_id) {
  return WithDevice(device, info, [&](const Driver& driver, int index) {
    info->domain = info->device = 0;
    info->bus = Driver::PciBus(index);
    info->device_and_vendor = driver.gpu().pci_id();
    info->subsystem = kNvidiaPciVendor;
    if (has_long_id) WriteText(info->id, sizeof(info->id), LongBusId(index));
    return WriteText(info->short_id, sizeof(info->short_id),
                     Driver::PciBusId(index));
  });
}

}  // namespace

extern "C" {

const char* nvmlErrorString(int code) {
  switch (code) {
    case kSuccess:
      return "Success";
    case kUninitialized:
      return "Uninitialized";
    case kInvalidArgument:
      return "Invalid Argument";
    case kNotSupported:
      return "Not Supported";
    case kNotFound:
      return "Not Found";
    case kInsufficientSize:
      return "Insufficient Size";
    case kDriverNotLoaded:
      return "Driver Not Loaded";
    default:
      return "Unknown Error";
  }
}

int nvmlSystemGetCudaDriverVersion(int* version) {
  if (version == nullptr) return kInvalidArgument;
  *version = kCudaVersion;
  return kSuccess;
}
int nvmlSystemGetCudaDriverVersion_v2(int* version) {
  return nvmlSystemGetCudaDriverVersion(version);
}

int nvmlSystemGetDriverVersion(char* text, unsigned size) {
  return WithDriver([&](const Driver&) {
    return WriteText(text, size, kNvidiaDriverVersion);
  });
}

int nvmlSystemGetNVMLVersion(char* text, unsigned size) {
  return WithDriver(
      [&](const Driver&) { return WriteText(text, size, Version()); });
}

int nvmlDeviceGetHandleByUUID(const char* uuid, Handle* device) {
  return FindDevice(uuid, device, [uuid](const Driver& driver, int index) {
    return driver.Uuid(index) == uuid;
  });
}

int nvmlDeviceGetHandleByPciBusId_v2(const char* id, Handle* device) {
  // The domain may have four digits or eight.
  return FindDevice(id, device, [id](const Driver&, int index) {
    return absl::EndsWithIgnoreCase(id, Driver::PciBusId(index));
  });
}

int nvmlDeviceGetPciInfo_v2(Handle device, PciInfo* info) {
  return GetPciInfo(device, info, /*has_long_id=*/false);
}
int nvmlDeviceGetPciInfo_v3(Handle device, PciInfo* info) {
  return GetPciInfo(device, info, /*has_long_id=*/true);
}

int nvmlDeviceGetMinorNumber(Handle device, unsigned* number) {
  return Answer(device, number, [device](const Driver&) { return device - 1; });
}

int nvmlDeviceGetCudaComputeCapability(Handle device, int* major, int* minor) {
  return WithDevice(device, major, [&](const Driver& driver, int) {
    if (minor == nullptr) return kInvalidArgument;
    *major = driver.profile().major_version;
    *minor = driver.profile().minor_version;
    return kSuccess;
  });
}

int nvmlDeviceGetArchitecture(Handle device, unsigned* code) {
  return Answer(device, code, [](const Driver& driver) {
    return driver.gpu().architecture.nvml_code;
  });
}

int nvmlDeviceGetMemoryBusWidth(Handle device, unsigned* bits) {
  return Answer(device, bits, [](const Driver& driver) {
    return driver.gpu().memory_bus_bits;
  });
}

int nvmlDeviceGetMaxClockInfo(Handle device, int clock, unsigned* megahertz) {
  enum : int { kGraphics, kProcessors, kMemory };
  if (clock < kGraphics || clock > kMemory) return kNotSupported;
  return Answer(device, megahertz, [clock](const Driver& driver) {
    return clock == kMemory ? driver.gpu().memory_clock_megahertz
                            : driver.gpu().clock_megahertz;
  });
}

// Any number of processes may use it.
int nvmlDeviceGetComputeMode(Handle device, int* mode) {
  return Answer(device, mode, [](const Driver&) { return 0; });
}

int nvmlDeviceGetMigMode(Handle device, unsigned* now, unsigned* pending) {
  return WithDevice(device, now, [&](const Driver& driver, int) {
    if (pending == nullptr) return kInvalidArgument;
    if (!driver.gpu().has_mig) return kNotSupported;
    *now = *pending = 0;
    return kSuccess;
  });
}

int nvmlDeviceGetP2PStatus(Handle device, Handle peer, int ability,
                           int* status) {
  enum : int { kReads, kWrites };
  enum : int { kOk = 0, kGpuCannot = 2 };
  return WithDevice(device, status, [&](const Driver& driver, int) {
    if (peer < 1 || peer > driver.physical_count()) return kInvalidArgument;
    // Which links the host has is not known.
    if (ability != kReads && ability != kWrites) return kNotSupported;
    *status = driver.gpu().has_peer_access ? kOk : kGpuCannot;
    return kSuccess;
  });
}

// Every core is as near to it as any other.
int nvmlDeviceGetCpuAffinity(Handle device, unsigned words, uint64_t* cores) {
  return WithDevice(device, cores, [&](const Driver&, int) {
    std::fill_n(cores, words, 0);
    const auto count = std::min<uint64_t>(get_nprocs(), uint64_t{64} * words);
    for (uint64_t core = 0; core < count; ++core)
      cores[core / 64] |= uint64_t{1} << core % 64;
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

}  // extern "C"

}  // namespace accel::sim::internal::nvml
