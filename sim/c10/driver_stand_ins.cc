// The vendors' C libraries, as far as accel's adapters call them. The adapters
// find these functions with dlopen and dlsym, as they would the real ones.
//
// Any thread may call them at any time, even when no machine is running. Like
// the real ones they never throw, and fail with the vendor's own error codes.
#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "accel/device/internal/level_zero.h"
#include "accel/sim/c10/state.h"
#include "accel/sim/machine/active_machine.h"

namespace accel::sim::internal {
namespace {

namespace ze = accel::internal::level_zero;

struct ErrorCodes {
  int invalid_value;
  int not_initialized;
  int no_device;
  int invalid_device;
  int unknown;
};

// From cuda.h. HIP and MUSA number their errors the same way.
constexpr ErrorCodes kCudaErrors = {1, 3, 100, 101, 999};
// From cn_api.h. cnrt.h agrees on the first four.
constexpr ErrorCodes kCambriconErrors = {100006, 100002, 100004, 100005,
                                         200000};

constexpr int kNvmlUninitialized = 1;
constexpr int kNvmlInvalidArgument = 2;
constexpr int kNvmlInsufficientSize = 7;
constexpr int kNvmlDriverNotLoaded = 9;
constexpr int kNvmlUnknown = 999;

constexpr int kZeUninitialized = 0x78000001;
constexpr int kZeInvalidNullHandle = 0x78000005;
constexpr int kZeInvalidNullPointer = 0x78000007;
constexpr int kZeUnknown = 0x7ffffffe;

// Returns call(driver), or `absent` if the machine has no such vendor.
template <typename Call>
int WithDriver(c10::DeviceType type, int absent, int unknown,
               Call call) noexcept {
  try {
    const std::shared_ptr<Driver> driver = HoldDriver(type);
    return driver != nullptr ? call(*driver) : absent;
  } catch (...) {
    return unknown;
  }
}

void CopyText(char* out, size_t size, std::string_view text) {
  out[text.copy(out, size - 1)] = '\0';
}

// A library in the mould of CUDA's driver API. A device's handle is its index.
struct DriverApi {
  c10::DeviceType type;
  ErrorCodes errors;

  int Init() const {
    return WithDriver(type, errors.no_device, errors.unknown,
                      [this](Driver& driver) {
                        if (driver.forked()) return errors.not_initialized;
                        return driver.devices().empty() ? errors.no_device : 0;
                      });
  }

  // Checks the arguments, and returns call(device).
  template <typename Index, typename Call>
  int Ask(bool has_output, Index index, Call call) const {
    return WithDriver(
        type, errors.not_initialized, errors.unknown, [&](Driver& driver) {
          if (driver.forked()) return errors.not_initialized;
          if (!has_output) return errors.invalid_value;
          if (std::cmp_less(index, 0) ||
              std::cmp_greater_equal(index, driver.devices().size()))
            return errors.invalid_device;
          return call(*driver.devices()[index]);
        });
  }

  template <typename Handle>
  int DeviceGet(Handle* handle, int index) const {
    return Ask(handle != nullptr, index, [&](const SimDevice&) {
      *handle = index;
      return 0;
    });
  }

  template <typename Handle>
  int Name(char* name, int size, Handle handle) const {
    return Ask(name != nullptr && size > 0, handle,
               [&](const SimDevice& device) {
                 CopyText(name, size, device.driver.profile().device_name);
                 return 0;
               });
  }

  template <typename Handle>
  int Uuid(unsigned char* uuid, Handle handle) const {
    return Ask(uuid != nullptr, handle, [&](const SimDevice& device) {
      std::ranges::copy(device.driver.UuidBytes(device.physical_index), uuid);
      return 0;
    });
  }

  template <typename Handle>
  int TotalMemory(size_t* bytes, Handle handle) const {
    return Ask(bytes != nullptr, handle, [&](const SimDevice& device) {
      *bytes = device.driver.memory_bytes();
      return 0;
    });
  }

  // `read` gives nothing for an attribute that is not simulated.
  template <typename Handle>
  int Attribute(int* value, int attribute, Handle handle,
                std::optional<int> (*read)(const Profile&, int)) const {
    return Ask(value != nullptr, handle, [&](const SimDevice& device) {
      const std::optional<int> found = read(device.driver.profile(), attribute);
      if (found) *value = *found;
      return found ? 0 : errors.invalid_value;
    });
  }

  // The runtime's calls are about the current device, and start it.
  template <typename Call>
  int UseCurrent(bool has_output, Call call) const {
    return Ask(has_output, CurrentIndex(type), [&](SimDevice& device) {
      // The device's machine may have ended since its driver was found.
      const std::shared_ptr<Machine> machine = HoldActiveMachine();
      if (machine == nullptr ||
          machine->driver(device.device.type()) != &device.driver)
        return errors.not_initialized;
      if (!machine->Use(device).ok()) return errors.unknown;
      call(*machine, device);
      return 0;
    });
  }

  int MemGetInfo(size_t* free, size_t* total) const {
    return UseCurrent(free != nullptr && total != nullptr,
                      [&](Machine& machine, SimDevice& device) {
                        *free = machine.allocators().FreeBytes(device);
                        *total = device.driver.memory_bytes();
                      });
  }

  int Synchronize() const {
    return UseCurrent(/*has_output=*/true,
                      [](Machine& machine, SimDevice& device) {
                        machine.streams().Synchronize(device);
                      });
  }
};

constexpr DriverApi kCudaApi = {c10::kCUDA, kCudaErrors};
constexpr DriverApi kMusaApi = {c10::kPrivateUse1, kCudaErrors};
constexpr DriverApi kCambriconApi = {c10::kPrivateUse1, kCambriconErrors};

// The parameters are one vendor's numbers for these attributes.
template <int kProcessors, int kWarpSize, int kIntegrated, int kMajor,
          int kMinor>
std::optional<int> CudaLikeAttribute(const Profile& profile, int attribute) {
  switch (attribute) {
    case kProcessors:
      return profile.processors;
    case kWarpSize:
      return profile.warp_size;
    case kIntegrated:
      return 0;
    case kMajor:
      return profile.major_version;
    case kMinor:
      return profile.minor_version;
    default:
      return std::nullopt;
  }
}

std::optional<int> CambriconAttribute(const Profile& profile, int attribute) {
  constexpr int kCoresPerCluster = 4;
  switch (attribute) {
    case 1:
      return profile.major_version;
    case 2:
      return profile.minor_version;
    case 0x205:
      return profile.processors / kCoresPerCluster;
    case 0x206:
      return kCoresPerCluster;
    default:
      return std::nullopt;
  }
}

// For NVML and Level Zero, a handle is a physical index plus one.
void* HandleOf(int physical_index) {
  return reinterpret_cast<void*>(static_cast<intptr_t>(physical_index) + 1);
}

std::optional<int> PhysicalIndexOf(const Driver& driver, void* handle) {
  const intptr_t number = reinterpret_cast<intptr_t>(handle);
  if (number < 1 || number > driver.physical_count()) return std::nullopt;
  return static_cast<int>(number) - 1;
}

template <typename Call>
int WithNvml(Call call) {
  return WithDriver(c10::kCUDA, kNvmlUninitialized, kNvmlUnknown, call);
}

template <typename Call>
int WithLevelZero(Call call) {
  return WithDriver(c10::kXPU, kZeUninitialized, kZeUnknown, call);
}

const char* ThisFile() {
  Dl_info info{};
  link_map* module = nullptr;
  dladdr1(reinterpret_cast<void*>(&ThisFile), &info,
          reinterpret_cast<void**>(&module), RTLD_DL_LINKMAP);
  return module->l_name;
}

}  // namespace

// NOLINTBEGIN(bugprone-macro-parentheses): `Handle` is a type.
#define ACCEL_DRIVER_API(api, prefix, suffix, Handle, read_attribute)        \
  int prefix##Init(unsigned) { return api.Init(); }                          \
  int prefix##DeviceGet(Handle* device, int index) {                         \
    return api.DeviceGet(device, index);                                     \
  }                                                                          \
  int prefix##DeviceGetName(char* name, int size, Handle device) {           \
    return api.Name(name, size, device);                                     \
  }                                                                          \
  int prefix##DeviceGetUuid##suffix(unsigned char* uuid, Handle device) {    \
    return api.Uuid(uuid, device);                                           \
  }                                                                          \
  int prefix##DeviceTotalMem##suffix(size_t* bytes, Handle device) {         \
    return api.TotalMemory(bytes, device);                                   \
  }                                                                          \
  int prefix##DeviceGetAttribute(int* value, int attribute, Handle device) { \
    return api.Attribute(value, attribute, device, read_attribute);          \
  }
// NOLINTEND(bugprone-macro-parentheses)

extern "C" {

// See accel/base/shared_library.cc.
const char* accel_simulator_stand_in(const char* name) {
  const std::shared_ptr<Machine> machine = HoldActiveMachine();
  if (machine == nullptr) return nullptr;
  for (const auto& driver : machine->drivers()) {
    const Profile& profile = driver->profile();
    if (DeviceTypeName(profile.type) == name ||
        std::ranges::count(profile.internal_quirks.libraries, name) > 0)
      return ThisFile();
  }
  return nullptr;
}

ACCEL_DRIVER_API(kCudaApi, cu, _v2, int,
                 (CudaLikeAttribute<16, 10, 18, 75, 76>))
ACCEL_DRIVER_API(kCudaApi, hip, , int, (CudaLikeAttribute<63, 87, 16, 23, 61>))
ACCEL_DRIVER_API(kMusaApi, mu, _v2, int,
                 (CudaLikeAttribute<16, 10, 18, 75, 76>))
ACCEL_DRIVER_API(kCambriconApi, cn, , uint64_t, CambriconAttribute)

int cnrtMemGetInfo(size_t* free, size_t* total) {
  return kCambriconApi.MemGetInfo(free, total);
}
int musaMemGetInfo(size_t* free, size_t* total) {
  return kMusaApi.MemGetInfo(free, total);
}
int cnrtSyncDevice() { return kCambriconApi.Synchronize(); }
int musaDeviceSynchronize() { return kMusaApi.Synchronize(); }

int nvmlInit_v2() { return HasDriver(c10::kCUDA) ? 0 : kNvmlDriverNotLoaded; }
int nvmlShutdown() { return HasDriver(c10::kCUDA) ? 0 : kNvmlUninitialized; }

int nvmlDeviceGetCount_v2(unsigned* count) {
  return WithNvml([&](const Driver& driver) {
    if (count == nullptr) return kNvmlInvalidArgument;
    *count = driver.physical_count();
    return 0;
  });
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, void** device) {
  return WithNvml([&](const Driver& driver) {
    if (device == nullptr ||
        std::cmp_greater_equal(index, driver.physical_count()))
      return kNvmlInvalidArgument;
    *device = HandleOf(static_cast<int>(index));
    return 0;
  });
}

int nvmlDeviceGetUUID(void* device, char* uuid, unsigned size) {
  return WithNvml([&](const Driver& driver) {
    const std::optional<int> index = PhysicalIndexOf(driver, device);
    if (!index || uuid == nullptr) return kNvmlInvalidArgument;
    const std::string text = driver.Uuid(*index);
    if (size <= text.size()) return kNvmlInsufficientSize;
    CopyText(uuid, size, text);
    return 0;
  });
}

int zeInit(uint32_t) {
  return WithLevelZero([](const Driver& driver) {
    return driver.physical_count() > 0 ? 0 : kZeUninitialized;
  });
}

// Level Zero's lists all work alike. A count of 0 asks for the length, and any
// other says how many items there is room for.
int zeDriverGet(uint32_t* count, void** drivers) {
  return WithLevelZero([&](const Driver&) {
    if (count == nullptr) return kZeInvalidNullPointer;
    if (*count > 0 && drivers != nullptr) drivers[0] = HandleOf(0);
    *count = 1;
    return 0;
  });
}

// Level Zero heeds its own mask, but not SYCL's selector.
int zeDeviceGet(void* handle, uint32_t* count, void** devices) {
  return WithLevelZero([&](const Driver& driver) {
    if (handle == nullptr) return kZeInvalidNullHandle;
    if (count == nullptr) return kZeInvalidNullPointer;
    Environment::Variables mask;
    for (const char* name : {"ZE_AFFINITY_MASK", "ZE_FLAT_DEVICE_HIERARCHY"}) {
      if (const auto value = Environment::OfProcess().Get(name))
        mask[name] = *value;
    }
    const Visibility visible =
        ResolveMask(MaskDialect::kXpu, Environment(mask),
                    std::vector<PhysicalDevice>(driver.physical_count()));
    const uint32_t length = visible.devices.size();
    const uint32_t room = std::min(*count, length);
    for (uint32_t i = 0; devices != nullptr && i < room; ++i)
      devices[i] = HandleOf(*visible.devices[i].physical_index);
    *count = room > 0 ? room : length;
    return 0;
  });
}

int zeDeviceGetProperties(void* device, ze::DeviceProperties* properties) {
  return WithLevelZero([&](const Driver& driver) {
    const std::optional<int> index = PhysicalIndexOf(driver, device);
    if (!index) return kZeInvalidNullHandle;
    if (properties == nullptr) return kZeInvalidNullPointer;
    properties->device_type = ze::kGpu;
    properties->slices = 1;
    properties->subslices_per_slice = driver.profile().processors;
    properties->uuid = driver.UuidBytes(*index);
    CopyText(properties->name, sizeof(properties->name),
             driver.profile().device_name);
    return 0;
  });
}

int zeDeviceGetMemoryProperties(void* device, uint32_t* count,
                                ze::MemoryProperties* memories) {
  return WithLevelZero([&](const Driver& driver) {
    if (!PhysicalIndexOf(driver, device)) return kZeInvalidNullHandle;
    if (count == nullptr) return kZeInvalidNullPointer;
    if (*count > 0 && memories != nullptr)
      memories[0].total_bytes = driver.memory_bytes();
    *count = 1;
    return 0;
  });
}

}  // extern "C"

}  // namespace accel::sim::internal
