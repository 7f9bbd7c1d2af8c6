// The driver's calls behind PyTorch's expandable segments: addresses are
// reserved first, and memory is mapped under them piece by piece.
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>

#include "accel/sim/host/device_pages.h"
#include "accel/sim/host/pages.h"
#include "accel/sim/shims/cuda/device.h"
#include "accel/sim/shims/cuda/errors.h"
#include "accel/sim/shims/cuda/runtime.h"
#include "accel/sim/shims/cuda/segments.h"

namespace accel::sim::internal::cuda {

// It lasts until it has been both released and unmapped.
struct PhysicalMemory {
  PhysicalMemory(SimDevice& owner, int64_t size) : device(owner), bytes(size) {
    Require(TheMachine().foreign_allocator().TakeCapacity(device, bytes),
            kOutOfMemory);
  }
  PhysicalMemory(const PhysicalMemory&) = delete;
  PhysicalMemory& operator=(const PhysicalMemory&) = delete;
  ~PhysicalMemory() {
    TheMachine().foreign_allocator().ReturnCapacity(device, bytes);
  }

  SimDevice& device;
  const int64_t bytes;
  bool has_been_mapped = false;
};

namespace {

constexpr size_t kGranularity = 2 << 20;

// The start of CUmemAllocationProp.
struct AllocationProperties {
  int type;
  int handle_types;
  enum : int { kOnDevice = 1 } location_type;
  int device;
};

void RequireWholeGranules(size_t bytes) {
  Require(bytes > 0 && bytes % kGranularity == 0 &&
          std::in_range<int64_t>(bytes));
}

DeviceSegment ReservationAround(const char* begin, size_t bytes) {
  const std::optional<DeviceMemory> memory =
      TheMachine().addresses().Find(begin);
  Require(memory && memory->segment.origin == Origin::kReserved &&
          std::cmp_less_equal(bytes, memory->segment.end - AddressOf(begin)));
  return memory->segment;
}

// Returns the memory's device, or null if it has been mapped before.
SimDevice* MapForFirstTime(const void* handle, char* begin, size_t bytes) {
  const auto mappings = TheRuntime().mappings.Lock();
  const auto found = mappings->by_handle.find(handle);
  Require(found != mappings->by_handle.end() &&
          std::cmp_equal(bytes, found->second->bytes) &&
          !mappings->by_address.contains(begin));
  if (std::exchange(found->second->has_been_mapped, true)) return nullptr;
  mappings->by_address[begin] = found->second;
  return &found->second->device;
}

}  // namespace

extern "C" {

int cuMemGetAllocationGranularity(size_t* bytes, const void* /*properties*/,
                                  int /*option*/) {
  return DriverCall([&] { Out(bytes) = kGranularity; });
}

int cuMemAddressReserve(char** base, size_t bytes, size_t alignment) {
  return DriverCall([&] {
    RequireWholeGranules(bytes);
    Require(base != nullptr);
    SimDevice& device = DeviceAt(CurrentDeviceIndex());
    const auto slack = static_cast<int64_t>(std::max(alignment, kGranularity));
    Require(bytes <= size_t{1} << 50 && alignment <= size_t{1} << 50,
            kOutOfMemory);
    const auto size = static_cast<int64_t>(bytes);
    *base = AddSegment(device, Origin::kReserved, size,
                       DevicePages::Create(size + slack), slack);
  });
}

int cuMemAddressFree(char* base, size_t /*bytes*/) {
  return DriverCall([&] { RemoveSegment(base, Origin::kReserved); });
}

int cuMemCreate(const void** handle, size_t bytes, const void* wanted) {
  return DriverCall([&] {
    RequireWholeGranules(bytes);
    const auto& properties =
        Out(static_cast<const AllocationProperties*>(wanted));
    if (properties.location_type != AllocationProperties::kOnDevice)
      Refuse("cuMemCreate of host memory");
    auto memory = std::make_shared<PhysicalMemory>(
        StartDevice(properties.device), static_cast<int64_t>(bytes));
    Out(handle) = memory.get();
    TheRuntime().mappings.Lock()->by_handle[*handle] = std::move(memory);
  });
}

int cuMemRelease(const void* handle) {
  return DriverCall([&] {
    Require(TheRuntime().mappings.Lock()->by_handle.erase(handle) > 0);
  });
}

int cuMemMap(char* begin, size_t bytes, size_t offset, const void* handle) {
  return DriverCall([&] {
    const DeviceSegment reservation = ReservationAround(begin, bytes);
    Require(offset == 0);
    SimDevice* const owner = MapForFirstTime(handle, begin, bytes);
    // Its bytes live at the address, and so would not come along.
    if (owner == nullptr)
      Refuse("cuMemMap of memory that has been mapped before");
    TheMachine().addresses().MoveSegment(reservation.begin, *owner);
  });
}

// Only the host is kept from device memory here.
int cuMemSetAccess(char* begin, size_t bytes) {
  return DriverCall([&] { ReservationAround(begin, bytes); });
}

int cuMemUnmap(char* begin, size_t bytes) {
  return DriverCall([&] {
    ReservationAround(begin, bytes)
        .pages->Discard(begin, static_cast<int64_t>(bytes));
    const AddressRange range{AddressOf(begin), AddressOf(begin + bytes)};
    TheMachine().addresses().NoteReleased(range);
    TheMachine().foreign_allocator().Forget(range.begin, range.end);
    const auto mappings = TheRuntime().mappings.Lock();
    mappings->by_address.erase(mappings->by_address.lower_bound(begin),
                               mappings->by_address.lower_bound(begin + bytes));
  });
}

}  // extern "C"

}  // namespace accel::sim::internal::cuda
