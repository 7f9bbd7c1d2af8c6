#include "accel/sim/kernels/tensors.h"

#include <utility>

#include "c10/core/CPUAllocator.h"

#include "accel/sim/c10/device_allocator.h"
#include "accel/sim/c10/state.h"

namespace accel::sim::internal {
namespace {

Access AccessAt(int64_t storage_begin, const at::Tensor& tensor, bool writes,
                Device device) {
  const int64_t element = tensor.element_size();
  const int64_t begin = storage_begin + tensor.storage_offset() * element;
  const c10::IntArrayRef sizes = tensor.sizes();
  return {tensor.is_non_overlapping_and_dense()
              ? Region{begin, tensor.numel() * element}
              : Region::Strided(begin, element, {sizes.data(), sizes.size()},
                                {tensor.strides().data(), sizes.size()}),
          writes,
          {c10::toString(tensor.scalar_type()),
           {sizes.begin(), sizes.end()},
           device}};
}

bool IsDouble(c10::ScalarType type) {
  return type == c10::kDouble || type == c10::kComplexDouble;
}

}  // namespace

c10::Storage HostStorage(const c10::Storage& storage, bool writes) {
  void* data =
      writes ? storage.mutable_data() : const_cast<void*>(storage.data());
  return {c10::Storage::use_byte_size_t(), storage.nbytes(),
          c10::DataPtr(data, c10::kCPU), c10::GetAllocator(c10::kCPU),
          storage.resizable()};
}

at::Tensor ViewOver(c10::Storage storage, const at::Tensor& like) {
  const c10::Device device = storage.device();
  auto view = c10::make_intrusive<c10::TensorImpl>(
      c10::TensorImpl::VIEW, std::move(storage),
      c10::DispatchKeySet(c10::DispatchKey::CPU), like.dtype());
  if (!device.is_cpu()) view->_change_backend_component_keys(device);
  view->set_sizes_and_strides(like.sizes(), like.strides(),
                              like.storage_offset());
  if (like.is_conj()) view->_set_conj(true);
  if (like.is_neg()) view->_set_neg(true);
  return at::Tensor(std::move(view));
}

void AddOperand(Operands& operands, const at::Tensor& tensor, bool writes) {
  const c10::DataPtr& memory = tensor.storage().data_ptr();
  if (tensor.numel() == 0 || !memory) return;
  const DeviceAllocation* allocation = FindAllocation(memory);
  TORCH_CHECK(allocation != nullptr, "illegal memory access: a tensor on ",
              tensor.device(),
              " points at memory that is freed, or not that device's");
  TORCH_CHECK(allocation->machine == ActiveMachine(), "a tensor on ",
              tensor.device(),
              " belongs to a simulated machine that has ended");
  const int64_t storage_begin =
      allocation->block->offset +
      (static_cast<const char*>(memory.get()) - allocation->data);
  operands.push_back({allocation->block, AccessAt(storage_begin, tensor, writes,
                                                  allocation->device->device)});
}

Access HostAccess(const at::Tensor& tensor, bool writes) {
  return AccessAt(reinterpret_cast<int64_t>(tensor.storage().data()), tensor,
                  writes, Device());
}

void CheckType(const Profile& profile, c10::ScalarType type) {
  TORCH_CHECK_TYPE(
      profile.float64 != Profile::Float64::kRefused || !IsDouble(type),
      "A tensor on ", DeviceTypeName(profile.type),
      " cannot be float64, as the device doesn't support float64. Use float32 "
      "instead.");
}

void NarrowIfNeeded(const Profile& profile, const at::Tensor& host_alias) {
  if (profile.float64 != Profile::Float64::kNarrowed ||
      !IsDouble(host_alias.scalar_type()))
    return;
  // An expanded result cannot be written as it is.
  at::Tensor distinct = host_alias;
  for (int64_t dim = 0; dim < distinct.dim(); ++dim) {
    if (distinct.stride(dim) == 0 && distinct.size(dim) > 1)
      distinct = distinct.narrow(dim, 0, 1);
  }
  distinct.copy_(
      distinct.to(distinct.is_complex() ? c10::kComplexFloat : c10::kFloat));
}

CpuScope::CpuScope(const SimDevice& device)
    : keys_(c10::autograd_dispatch_keyset_with_ADInplaceOrView |
            c10::autocast_dispatch_keyset),
      // Generous, as the CPU's kernels take scratch space that a device's would
      // not.
      scratch_(std::max<int64_t>(2 * device.driver.memory_bytes(),
                                 int64_t{4} << 30)) {}

}  // namespace accel::sim::internal
