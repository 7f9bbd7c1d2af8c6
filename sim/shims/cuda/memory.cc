// Allocating device memory and pinned memory.
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"

#include "accel/sim/host/device_pages.h"
#include "accel/sim/host/pages.h"
#include "accel/sim/shims/cuda/capture.h"
#include "accel/sim/shims/cuda/device.h"
#include "accel/sim/shims/cuda/errors.h"
#include "accel/sim/shims/cuda/memory_pool.h"
#include "accel/sim/shims/cuda/properties.h"
#include "accel/sim/shims/cuda/segments.h"
#include "accel/sim/shims/cuda/sharing.h"

namespace accel::sim::internal::cuda {
namespace {

// CUDA 13's cudaPointerAttributes.
struct PointerAttributes {
  enum Type : int { kPageable, kPinned, kDevice, kManaged } type;
  int device;
  const void* on_device;
  const void* on_host;
  int64_t reserved[8];
};

void* AllocateOnDevice(size_t size) {
  SimDevice& device = StartCurrentDevice();
  RequireNoStickyError();
  ForbidUnsafeCall();
  if (size == 0) return nullptr;
  const auto bytes = static_cast<int64_t>(size);
  ForeignAllocator& allocator = TheMachine().foreign_allocator();
  Require(allocator.TakeCapacity(device, bytes), kOutOfMemory);
  absl::Cleanup return_capacity = [&] {
    allocator.ReturnCapacity(device, bytes);
  };
  void* const base = AllocateShareable(device, bytes);
  std::move(return_capacity).Cancel();
  return base;
}

void FreeOnDevice(void* base) {
  if (base == nullptr) {
    StartCurrentDevice();
    return;
  }
  // This fails in a forked child, which shares its parent's device memory.
  DeviceAt(0);
  ForbidUnsafeCall();
  const std::optional<DeviceMemory> memory =
      TheMachine().addresses().Find(base);
  Require(memory && (memory->segment.begin == AddressOf(base) ||
                     memory->segment.origin == Origin::kPooled));
  TheMachine().streams().Synchronize(*memory->segment.device);
  if (FreeIfInPool(base)) return;
  const bool is_managed = memory->is_managed();
  const DeviceSegment segment =
      is_managed ? RemoveSegment(base, Origin::kManaged) : FreeShareable(base);
  if (!is_managed)
    TheMachine().foreign_allocator().ReturnCapacity(
        *segment.device, segment.end - segment.begin);
}

// Any device may be using pinned memory, so unpinning waits for all of them.
void SynchronizeAllDevices() {
  ForbidUnsafeCall();
  for (const auto& device : DeviceAt(0).driver.devices())
    TheMachine().streams().Synchronize(*device);
}

PointerAttributes AttributesOf(const void* address) {
  if (const std::optional<DeviceMemory> memory =
          TheMachine().addresses().Find(address))
    return {memory->is_managed() ? PointerAttributes::kManaged
                                 : PointerAttributes::kDevice,
            memory->segment.device->device.index(), address,
            memory->is_managed() ? address : nullptr};
  if (TheMachine().host_memory().FindPinned(address))
    return {PointerAttributes::kPinned, CurrentDeviceIndex(), address, address};
  return {PointerAttributes::kPageable, -2, nullptr, address};
}

void GetMemoryInfo(size_t* free, size_t* total) {
  SimDevice& device = StartCurrentDevice();
  if (free != nullptr) *free = device.ledger.FreeBytes();
  if (total != nullptr) *total = device.driver.memory_bytes();
}

}  // namespace

extern "C" {

int cudaMalloc(void** memory, size_t bytes) {
  return RuntimeCall([&] {
    Require(memory != nullptr);
    *memory = AllocateOnDevice(bytes);
  });
}

int cudaMallocPitch(void** memory, size_t* pitch, size_t width, size_t rows) {
  return RuntimeCall([&] {
    constexpr size_t kLargest = size_t{1} << 50;
    Require(memory != nullptr);
    Require(width <= kLargest / std::max<size_t>(rows, 1), kOutOfMemory);
    Out(pitch) = RoundUp(static_cast<int64_t>(width), kTextureAlignment);
    *memory = AllocateOnDevice(*pitch * rows);
  });
}

// It may exceed the device's memory, and so takes none of its capacity.
int cudaMallocManaged(void** memory, size_t size, unsigned /*flags*/) {
  return RuntimeCall([&] {
    SimDevice& device = StartCurrentDevice();
    ForbidUnsafeCall();
    Out(memory) = nullptr;
    if (size == 0) return;
    Require(size <= size_t{1} << 50, kOutOfMemory);
    const auto bytes = static_cast<int64_t>(size);
    *memory =
        AddSegment(device, Origin::kManaged, bytes, DevicePages::Create(bytes));
  });
}

int cudaFree(void* base) {
  return RuntimeCall([&] { FreeOnDevice(base); });
}

int cudaMemGetInfo(size_t* free, size_t* total) {
  return RuntimeCall([&] { GetMemoryInfo(free, total); });
}
int cuMemGetInfo_v2(size_t* free, size_t* total) {
  return DriverCall([&] { GetMemoryInfo(free, total); });
}

// The flags choose how hardware maps and caches the memory.
int cudaHostAlloc(void** memory, size_t bytes, unsigned /*flags*/) {
  return RuntimeCall([&] {
    StartCurrentDevice();
    ForbidUnsafeCall();
    Out(memory) = nullptr;
    if (bytes == 0) return;
    Require(std::in_range<int64_t>(bytes), kOutOfMemory);
    const absl::StatusOr<void*> pinned =
        TheMachine().host_memory().AllocatePinned(static_cast<int64_t>(bytes));
    RequireOk(pinned.status());
    *memory = *pinned;
  });
}
int cudaMallocHost(void** memory, size_t bytes) {
  return cudaHostAlloc(memory, bytes, 0);
}

// Addresses are unified.
int cudaHostGetDevicePointer(void** on_device, void* on_host, unsigned flags) {
  return RuntimeCall([&] {
    Require(flags == 0 && TheMachine().host_memory().FindPinned(on_host));
    Out(on_device) = on_host;
  });
}

int cudaFreeHost(void* base) {
  return RuntimeCall([&] {
    if (base == nullptr) return;
    HostMemory& host = TheMachine().host_memory();
    const std::optional<HostBuffer> buffer = host.FindPinned(base);
    Require(buffer && buffer->base == base && !buffer->is_registered);
    SynchronizeAllDevices();
    host.FreePinned(base);
    host.ReleasePinnedCache();
  });
}

int cudaHostRegister(void* base, size_t bytes, unsigned /*flags*/) {
  return RuntimeCall([&] {
    StartCurrentDevice();
    Require(base != nullptr && bytes > 0 && std::in_range<int64_t>(bytes));
    RequireOk(TheMachine().host_memory().Register(
        {static_cast<char*>(base), static_cast<int64_t>(bytes)}));
  });
}

int cudaHostUnregister(void* base) {
  return RuntimeCall([&] {
    HostMemory& host = TheMachine().host_memory();
    const std::optional<HostBuffer> buffer = host.FindPinned(base);
    Require(buffer && buffer->base == base && buffer->is_registered,
            kNotRegistered);
    SynchronizeAllDevices();
    host.Unregister(base);
  });
}

// Triton asks this of each tensor, to refuse those of the CPU.
int cuPointerGetAttribute(const void** value, int attribute,
                          const void* address) {
  constexpr int kDevicePointer = 3;
  return DriverCall([&] {
    if (attribute != kDevicePointer)
      Refuse(absl::StrCat("a pointer's attribute number ", attribute),
             Refused::kQuestion);
    Out(value) = AttributesOf(address).on_device;
    Require(*value != nullptr);
  });
}

int cudaPointerGetAttributes(void* attributes, const void* address) {
  return RuntimeCall([&] {
    DeviceAt(0);
    Out(static_cast<PointerAttributes*>(attributes)) = AttributesOf(address);
  });
}

}  // extern "C"

}  // namespace accel::sim::internal::cuda
