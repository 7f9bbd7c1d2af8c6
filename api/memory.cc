#include "accel/api/memory.h"

#include "accel/base/status_macros.h"

namespace accel {
namespace {

using internal::Located;

absl::Status Release(internal::BackendState& state) {
  if (state.device().DevicesInUse().empty()) return absl::OkStatus();
  absl::Status status = state.TrimStaging();
  status.Update(state.backend().memory->ReleasePinnedCache());
  status.Update(state.backend().memory->ReleaseCache());
  return status;
}

}  // namespace

absl::StatusOr<MemoryStats> GetMemoryStats(Device device,
                                           const Registry& registry) {
  ACCEL_ASSIGN_OR_RETURN(const Located at,
                         registry.internal_table().Locate(device));
  return at.state->tracker(at.index).Read();
}

absl::StatusOr<MemoryCapacity> GetMemoryCapacity(Device device,
                                                 const Registry& registry) {
  ACCEL_ASSIGN_OR_RETURN(const Located at,
                         registry.internal_table().Locate(device));
  ACCEL_ASSIGN_OR_RETURN(const FreeAndTotal bytes,
                         at.state->backend().memory->Capacity(at.index));
  return MemoryCapacity{{bytes.free, Accuracy::kExact},
                        {bytes.total, Accuracy::kExact}};
}

absl::Status ResetPeakMemory(Device device, const Registry& registry) {
  ACCEL_ASSIGN_OR_RETURN(const Located at,
                         registry.internal_table().Locate(device));
  return at.state->tracker(at.index).ResetPeaks();
}

absl::StatusOr<MemoryScope> OpenMemoryScope(Device device,
                                            const Registry& registry) {
  ACCEL_ASSIGN_OR_RETURN(const Located at,
                         registry.internal_table().Locate(device));
  return at.state->tracker(at.index).OpenScope();
}

absl::Status ReleaseCaches(Device device, const Registry& registry) {
  ACCEL_ASSIGN_OR_RETURN(const Located at,
                         registry.internal_table().Locate(device));
  return Release(*at.state);
}

absl::StatusOr<std::unique_ptr<PinnedPool>> NewPinnedPool(
    Device device, int64_t budget_bytes, const Registry& registry) {
  if (budget_bytes <= 0)
    return absl::InvalidArgumentError("a pinned pool's budget must be above 0");
  ACCEL_RETURN_IF_ERROR(
      RequireCapabilities(device, {Capability::kPinnedMemory}, registry));
  ACCEL_ASSIGN_OR_RETURN(const Backend* backend, registry.Find(device.type()));
  return std::make_unique<PinnedPool>(*backend->memory, budget_bytes);
}

absl::Status ReleaseAllCaches(const Registry& registry) {
  absl::Status status;
  for (const DeviceType type : DeviceTypes()) {
    if (internal::BackendState* state = registry.internal_table().StateOf(type))
      status.Update(Release(*state));
  }
  return status;
}

}  // namespace accel
