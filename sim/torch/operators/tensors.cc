#include "accel/sim/torch/operators/tensors.h"

#include <utility>

#include "absl/strings/ascii.h"
#include "c10/core/CPUAllocator.h"

#include "accel/sim/host/pages.h"
#include "accel/sim/torch/operators/front_end.h"
#include "accel/sim/torch/operators/tensor_values.h"

namespace accel::sim::internal {
namespace {

// These two fill a new value in place, since moving one is slow.
void SetRegion(Region& region, const at::Tensor& tensor,
               int64_t storage_address) {
  const int64_t element = tensor.element_size();
  region.begin = storage_address + tensor.storage_offset() * element;
  region.run = tensor.numel() * element;
  if (tensor.is_non_overlapping_and_dense()) return;
  const c10::IntArrayRef sizes = tensor.sizes();
  region = Region::Strided(region.begin, element, {sizes.data(), sizes.size()},
                           {tensor.strides().data(), sizes.size()});
}

void Fill(Access& access, const at::Tensor& tensor, Action action,
          const DeviceAddress& where) {
  SetRegion(access.region, tensor, where.address);
  access.action = action;
  access.allocation = where.allocation;
  access.tensor.type = c10::toString(tensor.scalar_type());
  for (const int64_t size : tensor.sizes()) access.tensor.sizes.push_back(size);
  access.tensor.device = where.device;
}

// Unlike Tensor::storage, this is inlined. It may be null.
const c10::Storage& StorageOf(const at::Tensor& tensor) {
  return tensor.unsafeGetTensorImpl()->unsafe_storage();
}

bool IsDouble(c10::ScalarType type) {
  return type == c10::kDouble || type == c10::kComplexDouble;
}

}  // namespace

char* HostBytes(const c10::Storage& storage, bool writes) {
  void* const data =
      writes ? storage.mutable_data() : const_cast<void*>(storage.data());
  return data == nullptr || storage.device_type() == c10::kCPU
             ? static_cast<char*>(data)
             : GetFrontEnd().BytesOf(storage);
}

c10::Storage HostStorage(const c10::Storage& storage, bool writes) {
  return {c10::Storage::use_byte_size_t(), storage.nbytes(),
          c10::DataPtr(HostBytes(storage, writes), c10::kCPU),
          c10::GetAllocator(c10::kCPU), storage.resizable()};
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

at::Tensor BytesOf(const c10::Storage& storage, size_t count) {
  at::Tensor bytes = at::detail::make_tensor<c10::TensorImpl>(
      c10::Storage(storage), c10::DispatchKeySet(c10::DispatchKey::CPU),
      caffe2::TypeMeta::Make<uint8_t>());
  bytes.unsafeGetTensorImpl()->set_sizes_contiguous(
      {static_cast<int64_t>(count)});
  return bytes;
}

bool HasMemory(const at::Tensor& tensor) {
  return tensor.numel() > 0 && StorageOf(tensor) &&
         StorageOf(tensor).data_ptr();
}

void CheckMemory(const at::Tensor& tensor) {
  if (HasMemory(tensor)) GetFrontEnd().Locate(StorageOf(tensor).data_ptr());
}

Region RegionOf(const at::Tensor& tensor, int64_t storage_address) {
  Region region;
  SetRegion(region, tensor, storage_address);
  return region;
}

void AddAccess(Accesses& accesses, const at::Tensor& tensor, Action action) {
  if (!HasMemory(tensor)) return;
  const DeviceAddress where =
      GetFrontEnd().Locate(StorageOf(tensor).data_ptr());
  Fill(accesses.emplace_back(), tensor, action, where);
}

Access HostAccess(const at::Tensor& tensor, Action action) {
  Access access;
  Fill(access, tensor, action, {AddressOf(tensor.storage().data())});
  return access;
}

void CheckType(const Profile& profile, c10::ScalarType type) {
  TORCH_CHECK_TYPE(
      profile.float64 != Profile::Float64::kRefused || !IsDouble(type),
      "A tensor on ", DeviceTypeName(profile.type),
      " cannot be float64, as the ",
      absl::AsciiStrToUpper(DeviceTypeName(profile.type)),
      " framework doesn't support float64. Use float32 instead.");
}

void NarrowIfNeeded(const Profile& profile, const at::Tensor& host_alias) {
  if (profile.float64 != Profile::Float64::kNarrowed ||
      !IsDouble(host_alias.scalar_type()) || ValuesAreOff())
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
      // The limit is generous, since the CPU's kernels take scratch space that
      // a device's would not.
      scratch_(std::max<int64_t>(2 * device.driver.memory_bytes(),
                                 int64_t{4} << 30)) {}

}  // namespace accel::sim::internal
