// The vendors' own libraries, as far as accel's adapters call them. The
// adapters find this file's symbols with dlopen and dlsym, as they would the
// real ones.
#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <cstring>
#include <string>
#include <string_view>

#include "accel/device/internal/level_zero.h"
#include "accel/device/torch/errors.h"
#include "accel/sim/c10/generator.h"
#include "accel/sim/c10/hooks.h"
#include "accel/sim/c10/state.h"

namespace accel::sim::internal {
namespace {

namespace ze = accel::internal::level_zero;

constexpr c10::DeviceType kCuda = c10::kCUDA;
constexpr c10::DeviceType kOther = c10::kPrivateUse1;
constexpr int kFailed = 999;

template <typename Function>
int AsCode(Function function) {
  return CatchTorchErrors(function).ok() ? 0 : kFailed;
}

int Init(c10::DeviceType type, int no_device) {
  Driver& driver = GetDriver(type);
  return driver.forked() ? 3 : driver.devices().empty() ? no_device : 0;
}

SimDevice& At(c10::DeviceType type, uint64_t index) {
  return GetDevice({type, static_cast<c10::DeviceIndex>(index)});
}

void CopyText(char* out, size_t size, std::string_view text) {
  out[text.copy(out, size - 1)] = '\0';
}

// `numbers` are the vendor's for processors, warp size, integrated, major and
// minor.
int Attribute(c10::DeviceType type, int* value, int attribute,
              std::array<int, 5> numbers) {
  const Profile& profile = GetDriver(type).profile();
  const std::array values = {profile.processors, profile.warp_size, 0,
                             profile.major_version, profile.minor_version};
  const auto found = std::ranges::find(numbers, attribute);
  if (found == numbers.end()) return kFailed;
  *value = values[found - numbers.begin()];
  return 0;
}

int MemGetInfo(size_t* free, size_t* total) {
  return AsCode([&] {
    SimDevice& device = UseDevice(kOther);
    *free = ActiveMachine()->FreeBytes(device);
    *total = device.driver.memory_bytes();
  });
}

int Synchronize() {
  return AsCode([] {
    SimDevice& device = UseDevice(kOther);
    ActiveMachine()->Synchronize(device);
  });
}

uint64_t MluBytes(int index, AllocatorStats::ByPool AllocatorStats::* counter) {
  return ActiveMachine()->WithStats(At(kOther, index),
                                    [counter](const AllocatorStats& stats) {
                                      return (stats.*counter)[0].current;
                                    });
}

// A handle is a physical index plus one.
void* Handle(int physical_index) {
  return reinterpret_cast<void*>(static_cast<intptr_t>(physical_index) + 1);
}
int PhysicalIndex(void* handle) {
  return static_cast<int>(reinterpret_cast<intptr_t>(handle)) - 1;
}

const char* ThisFile() {
  Dl_info info{};
  link_map* module = nullptr;
  dladdr1(reinterpret_cast<void*>(&ThisFile), &info,
          reinterpret_cast<void**>(&module), RTLD_DL_LINKMAP);
  return module->l_name;
}

}  // namespace

// NOLINTBEGIN(bugprone-macro-parentheses): `Device` is a type.
#define ACCEL_DRIVER_API(prefix, suffix, type, Device, no_device)            \
  int prefix##Init(unsigned) { return Init(type, no_device); }               \
  int prefix##DeviceGet(Device* device, int index) {                         \
    return AsCode([&] { *device = At(type, index).device.index(); });        \
  }                                                                          \
  int prefix##DeviceGetName(char* name, int size, Device device) {           \
    return AsCode([&] {                                                      \
      CopyText(name, size, At(type, device).driver.profile().device_name);   \
    });                                                                      \
  }                                                                          \
  int prefix##DeviceGetUuid##suffix(unsigned char* uuid, Device device) {    \
    return AsCode([&] {                                                      \
      std::ranges::copy(                                                     \
          GetDriver(type).UuidBytes(At(type, device).physical_index), uuid); \
    });                                                                      \
  }                                                                          \
  int prefix##DeviceTotalMem##suffix(size_t* bytes, Device device) {         \
    return AsCode([&] { *bytes = At(type, device).driver.memory_bytes(); }); \
  }
// NOLINTEND(bugprone-macro-parentheses)

extern "C" {

// See accel/backends/internal/shared_library.cc.
const char* accel_simulator_stand_in(const char* name) {
  if (ActiveMachine() == nullptr) return nullptr;
  for (const auto& driver : ActiveMachine()->drivers()) {
    const Profile& profile = driver->profile();
    if (DeviceTypeName(profile.type) == name ||
        std::ranges::count(profile.internal_quirks.libraries, name) > 0)
      return ThisFile();
  }
  return nullptr;
}

ACCEL_DRIVER_API(cu, _v2, kCuda, int, 100)
ACCEL_DRIVER_API(hip, , kCuda, int, 100)
ACCEL_DRIVER_API(mu, _v2, kOther, int, 100)
ACCEL_DRIVER_API(cn, , kOther, uint64_t, 100004)

int cuDeviceGetAttribute(int* value, int attribute, int) {
  return Attribute(kCuda, value, attribute, {16, 10, 18, 75, 76});
}
int hipDeviceGetAttribute(int* value, int attribute, int) {
  return Attribute(kCuda, value, attribute, {63, 87, 16, 23, 61});
}
int muDeviceGetAttribute(int* value, int attribute, int) {
  return Attribute(kOther, value, attribute, {16, 10, 18, 75, 76});
}

int cnDeviceGetAttribute(int* value, int attribute, uint64_t) {
  constexpr int kCoresPerCluster = 4;
  if (attribute != 0x205 && attribute != 0x206)
    return Attribute(kOther, value, attribute, {-1, -1, -1, 1, 2});
  *value = attribute == 0x206
               ? kCoresPerCluster
               : GetDriver(kOther).profile().processors / kCoresPerCluster;
  return 0;
}

int cnrtMemGetInfo(size_t* free, size_t* total) {
  return MemGetInfo(free, total);
}
int musaMemGetInfo(size_t* free, size_t* total) {
  return MemGetInfo(free, total);
}
int cnrtSyncDevice() { return Synchronize(); }
int musaDeviceSynchronize() { return Synchronize(); }

int nvmlInit_v2() { return 0; }
int nvmlShutdown() { return 0; }

int nvmlDeviceGetCount_v2(unsigned* count) {
  return AsCode([&] { *count = GetDriver(kCuda).physical_count(); });
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, void** device) {
  return AsCode([&] { *device = Handle(static_cast<int>(index)); });
}

int nvmlDeviceGetUUID(void* device, char* uuid, unsigned size) {
  return AsCode([&] {
    CopyText(uuid, size, GetDriver(kCuda).Uuid(PhysicalIndex(device)));
  });
}

int zeInit(uint32_t) {
  return GetDriver(c10::kXPU).physical_count() > 0 ? 0 : 0x78000001;
}

int zeDriverGet(uint32_t* count, void** drivers) {
  *count = 1;
  if (drivers != nullptr) drivers[0] = Handle(0);
  return 0;
}

// Level Zero heeds its own mask, but not SYCL's selector.
int zeDeviceGet(void*, uint32_t* count, void** devices) {
  Environment::Variables mask;
  for (const char* name : {"ZE_AFFINITY_MASK", "ZE_FLAT_DEVICE_HIERARCHY"}) {
    if (const auto value = Environment::OfProcess().Get(name))
      mask[name] = *value;
  }
  const Visibility visible = ResolveMask(
      MaskDialect::kXpu, Environment(mask),
      std::vector<PhysicalDevice>(GetDriver(c10::kXPU).physical_count()));
  *count = visible.devices.size();
  for (uint32_t i = 0; devices != nullptr && i < *count; ++i)
    devices[i] = Handle(*visible.devices[i].physical_index);
  return 0;
}

int zeDeviceGetProperties(void* device, ze::DeviceProperties* properties) {
  const Driver& driver = GetDriver(c10::kXPU);
  properties->device_type = ze::kGpu;
  properties->slices = 1;
  properties->subslices_per_slice = driver.profile().processors;
  properties->uuid = driver.UuidBytes(PhysicalIndex(device));
  CopyText(properties->name, sizeof(properties->name),
           driver.profile().device_name);
  return 0;
}

int zeDeviceGetMemoryProperties(void*, uint32_t* count,
                                ze::MemoryProperties* memories) {
  *count = 1;
  if (memories != nullptr)
    memories[0].total_bytes = GetDriver(c10::kXPU).memory_bytes();
  return 0;
}

}  // extern "C"

// C++ functions, under the names that the vendors' libraries export.
const at::Generator& MluGenerator(int8_t index) asm(
    "_ZN9torch_mlu22getDefaultMLUGeneratorEa");
uint64_t MluAllocated(int index) asm(
    "_ZN9torch_mlu19MLUCachingAllocator22currentMemoryAllocatedEi");
uint64_t MluCached(int index) asm(
    "_ZN9torch_mlu19MLUCachingAllocator19currentMemoryCachedEi");
const void* MusaHooks() asm("_ZN2at6detail12getMUSAHooksEv");
void* MpsDevice() asm("_ZN2at3mps9MPSDevice11getInstanceEv");
std::string MpsName(void* device) asm("_ZNK2at3mps9MPSDevice7getNameEv");
unsigned MpsCores(void* device) asm("_ZNK2at3mps9MPSDevice12getCoreCountEv");

const at::Generator& MluGenerator(int8_t index) {
  return DefaultGenerator({kOther, index});
}
uint64_t MluAllocated(int index) {
  return MluBytes(index, &AllocatorStats::allocated_bytes);
}
uint64_t MluCached(int index) {
  return MluBytes(index, &AllocatorStats::reserved_bytes);
}

const void* MusaHooks() {
  RegisterPrivateUseHooks();
  return FindDriver(kOther);
}

void* MpsDevice() { return &GetDriver(c10::kMPS); }
std::string MpsName(void* device) {
  return static_cast<Driver*>(device)->profile().device_name;
}
unsigned MpsCores(void* device) {
  return static_cast<Driver*>(device)->profile().processors;
}

}  // namespace accel::sim::internal
