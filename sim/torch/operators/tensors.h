// Moving tensors across the line between a simulated device and the CPU.
#pragma once

#include "ATen/core/Tensor.h"
#include "absl/container/inlined_vector.h"

#include "accel/sim/check/access.h"
#include "accel/sim/machine/driver.h"
#include "accel/sim/torch/operators/host_buffers.h"

namespace accel::sim::internal {

using Accesses = absl::InlinedVector<Access, 4>;

// Where the host finds the bytes of a storage of any device.
char* HostBytes(const c10::Storage& storage, bool writes);
// A CPU storage over those bytes, which it does not own.
c10::Storage HostStorage(const c10::Storage& storage, bool writes);
// A tensor with `like`'s type and geometry over `storage`, on that storage's
// device.
at::Tensor ViewOver(c10::Storage storage, const at::Tensor& like);
inline at::Tensor HostAlias(const at::Tensor& tensor, bool writes) {
  return ViewOver(HostStorage(tensor.storage(), writes), tensor);
}

// A byte tensor over the start of `storage`. It is only for describing
// accesses.
at::Tensor BytesOf(const c10::Storage& storage, size_t count);

// False for an empty tensor, and for a zero tensor, which stores nothing.
bool HasMemory(const at::Tensor& tensor);
// Throws if a device tensor points at memory that it may not use.
void CheckMemory(const at::Tensor& tensor);

// The bytes that `tensor` covers, if its storage begins at that address.
Region RegionOf(const at::Tensor& tensor, int64_t storage_address);
// Adds the bytes that a device tensor covers, if there are any.
void AddAccess(Accesses& accesses, const at::Tensor& tensor, Action action);
Access HostAccess(const at::Tensor& tensor, Action action);

// Throws where the device cannot hold the type.
void CheckType(const Profile& profile, c10::ScalarType type);
// Call this after a write through `host_alias`. It rounds float64 values to
// float32 on a device that stores them so.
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
