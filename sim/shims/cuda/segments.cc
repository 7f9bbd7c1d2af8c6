#include "accel/sim/shims/cuda/segments.h"

#include <cstdio>
#include <optional>
#include <string>
#include <utility>

#include "accel/sim/shims/cuda/device.h"
#include "accel/sim/shims/cuda/errors.h"

namespace accel::sim::internal::cuda {

char* AddSegment(SimDevice& device, Origin origin, int64_t bytes,
                 absl::StatusOr<DevicePages::Pointer> pages,
                 int64_t alignment) {
  if (!pages.ok()) {
    // PyTorch would put this down to a full device.
    const std::string why(pages.status().message());
    std::fprintf(stderr, "accel: %s\n", why.c_str());
    throw Failure(kOutOfMemory, why);
  }
  const int64_t begin = RoundUp(AddressOf((*pages)->base()), alignment);
  TheMachine().foreign_allocator().AddSegment(
      {&device, origin, begin, begin + bytes}, *std::move(pages));
  return reinterpret_cast<char*>(begin);
}

DeviceSegment RemoveSegment(const void* base, Origin origin) {
  const std::optional<DeviceMemory> memory =
      TheMachine().addresses().Find(base);
  Require(memory && memory->segment.begin == AddressOf(base) &&
          memory->segment.origin == origin);
  TheMachine().foreign_allocator().RemoveSegment(memory->segment);
  return memory->segment;
}

}  // namespace accel::sim::internal::cuda
