// What a device says about itself.
#include "accel/sim/shims/cuda/properties.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <utility>

#include "absl/strings/str_format.h"

#include "accel/sim/host/pages.h"
#include "accel/sim/shims/cuda/device.h"
#include "accel/sim/shims/cuda/errors.h"

namespace accel::sim::internal::cuda {
namespace {

// The attributes that differ between devices, by CUDA's numbers for them.
enum Attribute : int {
  kWarpSize = 10,
  kClockKilohertz = 13,
  kProcessors = 16,
  kHasEcc = 32,
  kPciBus = 33,
  kMemoryClockKilohertz = 36,
  kMemoryBusBits = 37,
  kL2CacheBytes = 38,
  kThreadsPerProcessor = 39,
  kCopyEngines = 40,
  kMajorVersion = 75,
  kMinorVersion = 76,
  kSharedBytesPerProcessor = 81,
  kSingleToDoubleSpeed = 87,
  kMostSharedBytesPerBlock = 97,
  kBlocksPerProcessor = 106,
  kReservedSharedBytesPerBlock = 111,
  kHasClusters = 120,
  kPciId = 139,
};

constexpr int kLastAttribute = 147;

// Every model has these. An attribute that is in no list is 0, which says that
// the device lacks a feature, such as RDMA or a persisting cache.
constexpr std::pair<int, int> kFixedAttributes[] = {
    {1, 1024},        // Threads in a block,
    {2, 1024},        // and along its x,
    {3, 1024},        // y
    {4, 64},          // and z.
    {5, INT32_MAX},   // Blocks along a grid's x,
    {6, 65535},       // y
    {7, 65535},       // and z.
    {8, 48 << 10},    // Shared memory of a block.
    {9, 64 << 10},    // Constant memory.
    {11, INT32_MAX},  // Pitch.
    {12, 64 << 10},   // Registers of a block.
    {14, kTextureAlignment},
    {15, 1},         // Copies overlap kernels.
    {19, 1},         // Pinned memory has an address on the device.
    {30, 512},       // Alignment of a surface.
    {31, 1},         // Kernels overlap each other.
    {41, 1},         // Unified addressing.
    {51, 32},        // Alignment of a texture's rows.
    {78, 1},         // Stream priorities.
    {79, 1},         // L1 caches global memory,
    {80, 1},         // and local memory.
    {82, 64 << 10},  // Registers of a processor.
    {83, 1},         // Managed memory,
    {89, 1},         // which the host may use while kernels run.
    {90, 1},         // Preemption.
    {91, 1},         // Registered memory has its host address on the device.
    {95, 1},         // Cooperative launches.
    {99, 1},         // cudaHostRegister.
    {102, 1},        // Virtual memory.
    {115, 1},        // Memory pools.
    {125, 1},        // Events can be shared with other processes.
};

// The largest textures and surfaces, as an H100 gives them. Programs print
// these, though making such an object is refused.
constexpr std::pair<int, int> kTextureLimits[] = {
    {21, 131072}, {22, 131072},  {23, 65536}, {24, 16384},     {25, 16384},
    {26, 16384},  {27, 32768},   {28, 32768}, {29, 2048},      {42, 32768},
    {43, 2048},   {45, 32768},   {46, 32768}, {47, 8192},      {48, 8192},
    {49, 32768},  {52, 32768},   {53, 32768}, {54, 2046},      {55, 32768},
    {56, 131072}, {57, 65536},   {58, 16384}, {59, 16384},     {60, 16384},
    {61, 32768},  {62, 2048},    {63, 32768}, {64, 32768},     {65, 2048},
    {66, 32768},  {67, 32768},   {68, 2046},  {69, 268435456}, {70, 131072},
    {71, 65000},  {72, 2097120}, {73, 32768}, {74, 32768},     {77, 32768}};

// The attribute behind each field of CUDA 13's cudaDeviceProp, after
// totalGlobalMem. The fields are ints, except that a negative number here
// stands for a size_t.
constexpr int kPropertyFields[] = {
    -8,  12,  10,  -11, 1,   2,   3,    4,   5,   6,   7,   -9,  75,  76,
    -14, -51, 16,  18,  19,  21,  77,   22,  23,  73,  74,  70,  71,  72,
    45,  46,  24,  25,  26,  47,  48,   49,  52,  42,  43,  27,  28,  29,
    53,  54,  55,  56,  57,  58,  59,   60,  61,  62,  63,  64,  65,  66,
    67,  68,  -30, 31,  32,  33,  34,   50,  35,  40,  41,  37,  38,  108,
    39,  78,  79,  80,  -81, 82,  83,   84,  85,  86,  88,  89,  90,  91,
    95,  -97, 100, 101, 106, 109, -111, 99,  112, 113, 114, 115, 116, 117,
    118, 119, 121, 125, 120, 129, 130,  131, 133, 134, 139, 140, 143};

struct Properties {
  char name[256];
  unsigned char uuid[16];
  // Only Windows has these.
  char luid_and_node_mask[12];
  size_t total_bytes;
  char fields[712];
};
static_assert(sizeof(Properties) == 1008);

int ValueOf(int attribute, const SimDevice& device) {
  const Profile& profile = device.driver.profile();
  const GpuModel& gpu = device.driver.gpu();
  const GpuArchitecture& architecture = gpu.architecture;
  switch (attribute) {
    case kClockKilohertz:
      return gpu.clock_megahertz * 1000;
    case kMemoryClockKilohertz:
      return gpu.memory_clock_megahertz * 1000;
    case kMemoryBusBits:
      return gpu.memory_bus_bits;
    case kL2CacheBytes:
      return gpu.l2_cache_bytes;
    case kCopyEngines:
      return gpu.copy_engines;
    case kThreadsPerProcessor:
      return architecture.threads_per_processor;
    case kBlocksPerProcessor:
      return architecture.blocks_per_processor;
    case kSharedBytesPerProcessor:
      return architecture.shared_bytes_per_processor;
    case kMostSharedBytesPerBlock:
      return architecture.most_shared_bytes_per_block;
    case kReservedSharedBytesPerBlock:
      return architecture.shared_bytes_per_processor -
             architecture.most_shared_bytes_per_block;
    case kHasClusters:
      return profile.major_version >= 9;
    case kHasEcc:
      return !gpu.id.starts_with("rtx");
    case kSingleToDoubleSpeed:
      return architecture.single_to_double_speed;
    case kPciId:
      return gpu.pci_id();
    case kWarpSize:
      return profile.warp_size;
    case kProcessors:
      return profile.processors;
    case kPciBus:
      return Driver::PciBus(device.physical_index);
    case kMajorVersion:
      return profile.major_version;
    case kMinorVersion:
      return profile.minor_version;
    default:
      break;
  }
  Require(attribute >= 1 && attribute <= kLastAttribute);
  for (const auto& list :
       {std::span<const std::pair<int, int>>(kFixedAttributes),
        {kTextureLimits}}) {
    const auto fixed =
        std::ranges::find(list, attribute, &std::pair<int, int>::first);
    if (fixed != list.end()) return fixed->second;
  }
  return 0;
}

void Describe(const SimDevice& device, Properties& properties) {
  properties = {.total_bytes =
                    static_cast<size_t>(device.driver.memory_bytes())};
  absl::SNPrintF(properties.name, sizeof(properties.name), "%s",
                 device.driver.profile().device_name);
  std::ranges::copy(device.driver.UuidBytes(device.physical_index),
                    properties.uuid);
  int64_t offset = 0;
  const auto append = [&](auto value) {
    offset = RoundUp(offset, sizeof(value));
    std::memcpy(properties.fields + offset, &value, sizeof(value));
    offset += sizeof(value);
  };
  for (const int field : kPropertyFields) {
    field > 0 ? append(ValueOf(field, device))
              : append(static_cast<size_t>(ValueOf(-field, device)));
  }
}

void WriteText(char* out, int size, std::string_view text) {
  Require(out != nullptr && size > 0);
  absl::SNPrintF(out, size, "%s", text);
}

}  // namespace

extern "C" {

int cudaGetDeviceProperties(void* properties, int index) {
  return RuntimeCall([&] {
    Describe(DeviceAt(index), Out(static_cast<Properties*>(properties)));
  });
}

int cudaDeviceGetAttribute(int* value, int attribute, int index) {
  return RuntimeCall([&] { Out(value) = ValueOf(attribute, DeviceAt(index)); });
}

int cudaDeviceGetPCIBusId(char* text, int size, int index) {
  return RuntimeCall([&] {
    WriteText(text, size, Driver::PciBusId(DeviceAt(index).physical_index));
  });
}

int cuDeviceGetAttribute(int* value, int attribute, int index) {
  return DriverCall([&] { Out(value) = ValueOf(attribute, DeviceAt(index)); });
}

int cuDeviceGetName(char* name, int size, int index) {
  return DriverCall([&] {
    WriteText(name, size, DeviceAt(index).driver.profile().device_name);
  });
}

int cuDeviceGetUuid_v2(unsigned char* uuid, int index) {
  return DriverCall([&] {
    const SimDevice& device = DeviceAt(index);
    std::ranges::copy(device.driver.UuidBytes(device.physical_index),
                      &Out(uuid));
  });
}
int cuDeviceGetUuid(unsigned char* uuid, int index) {
  return cuDeviceGetUuid_v2(uuid, index);
}

int cuDeviceTotalMem_v2(size_t* bytes, int index) {
  return DriverCall(
      [&] { Out(bytes) = DeviceAt(index).driver.memory_bytes(); });
}

}  // extern "C"

}  // namespace accel::sim::internal::cuda
