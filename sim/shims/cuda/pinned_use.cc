#include "accel/sim/shims/cuda/pinned_use.h"

#include "accel/sim/host/pages.h"
#include "accel/sim/shims/cuda/device.h"

namespace accel::sim::internal::cuda {
namespace {

void WithUnguarded(std::span<const HostBuffer> pinned,
                   absl::FunctionRef<void()> work) {
  if (pinned.empty()) return work();
  const HostCopy whole{
      .buffer = pinned[0],
      .access = {.region = {AddressOf(pinned[0].base), pinned[0].bytes}}};
  TheMachine().host_memory().WithUnguarded(
      whole, [&] { WithUnguarded(pinned.subspan(1), work); });
}

}  // namespace

void RunOnPinned(StreamRef stream, std::span<const HostBuffer> pinned,
                 absl::FunctionRef<void()> work) {
  if (!pinned.empty())
    TheMachine().streams().FinishHostTasksEarly(
        stream, "a kernel's use of pinned memory");
  WithUnguarded(pinned, work);
}

const HostBuffer* PinnedAround(std::span<const HostBuffer> pinned,
                               uint64_t address) {
  for (const HostBuffer& buffer : pinned) {
    if (address - AddressOf(buffer.base) < static_cast<uint64_t>(buffer.bytes))
      return &buffer;
  }
  return nullptr;
}

HostCopy PinnedUse(const HostBuffer& pinned, const Access& access) {
  // The buffer may be a tensor's, and the program may have told the host
  // allocator of this use. Taking that for granted never invents a race.
  return {.buffer = pinned,
          .access = access,
          .survives_free = !pinned.is_registered,
          .is_freed = [] { return true; }};
}

}  // namespace accel::sim::internal::cuda
