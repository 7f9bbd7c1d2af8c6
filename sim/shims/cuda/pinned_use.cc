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

void SubmitPinnedUse(StreamRef stream, std::string_view name,
                     const HostBuffer& pinned, const Access& access) {
  // A snapshot would take in the gaps, which the host may write.
  const bool has_gaps =
      access.region.end() - access.region.begin != access.region.run;
  HostCopy use{.buffer = pinned,
               .access = access,
               .survives_free = !pinned.is_registered,
               .is_freed = [] { return true; },
               .takes_snapshot = !has_gaps};
  TheMachine().streams().Submit(
      stream, {.name = name, .host_end = &use, .duration = 0});
}

}  // namespace accel::sim::internal::cuda
