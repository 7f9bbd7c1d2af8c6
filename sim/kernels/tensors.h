// Moving tensors across the line between a simulated device and the CPU.
#pragma once

#include "ATen/core/Tensor.h"
#include "absl/container/inlined_vector.h"

#include "accel/sim/c10/host_memory.h"
#include "accel/sim/machine/machine.h"

namespace accel::sim::internal {

using Operands = absl::InlinedVector<Operand, 4>;

// A CPU storage over the same bytes, which it does not own.
c10::Storage HostStorage(const c10::Storage& storage, bool writes);
// A tensor with `like`'s type and geometry over `storage`, on that storage's
// device.
at::Tensor ViewOver(c10::Storage storage, const at::Tensor& like);
inline at::Tensor HostAlias(const at::Tensor& tensor, bool writes) {
  return ViewOver(HostStorage(tensor.storage(), writes), tensor);
}

// Adds the bytes that a device tensor covers, if any.
void AddOperand(Operands& operands, const at::Tensor& tensor, bool writes);
// Its region is by absolute address.
Access HostAccess(const at::Tensor& tensor, bool writes);

// Throws where the device cannot hold the type.
void CheckType(const Profile& profile, c10::ScalarType type);
// After a write through `host_alias`, loses the precision that the device
// would.
void NarrowIfNeeded(const Profile& profile, const at::Tensor& host_alias);

// While one lives, ATen calls on this thread go straight to the CPU's kernels.
class CpuScope {
 public:
  explicit CpuScope(const SimDevice& device);

 private:
  c10::impl::ExcludeDispatchKeyGuard keys_;
  DeviceScratchScope scratch_;
};

}  // namespace accel::sim::internal
