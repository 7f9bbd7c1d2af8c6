#include "accel/sim/kernels/cpu_call.h"

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "ATen/Context.h"

#include "accel/sim/c10/device_allocator.h"
#include "accel/sim/c10/generator.h"
#include "accel/sim/c10/state.h"
#include "accel/sim/kernels/tensors.h"

namespace accel::sim::internal {
namespace {

using Role = OperatorFacts::Role;
using HostWait = OperatorFacts::HostWait;
using Indexing = OperatorFacts::Indexing;

// Replaces each tensor in `value`, or in the list that it is, by
// change(tensor).
template <typename Change>
void ChangeTensors(c10::IValue& value, Change change) {
  if (value.isTensor()) {
    if (value.toTensor().defined()) value = change(std::move(value).toTensor());
  } else if (value.isTensorList() || value.isOptionalTensorList()) {
    c10::impl::GenericList list = value.toList().copy();
    for (size_t i = 0; i < list.size(); ++i) {
      c10::IValue item = list.get(i);
      ChangeTensors(item, change);
      list.set(i, std::move(item));
    }
    value = list;
  }
}

class CpuCall {
 public:
  CpuCall(const OperatorFacts& facts, torch::jit::Stack& stack)
      : facts_(facts),
        stack_(stack),
        first_(stack.size() - facts.roles.size()) {}

  void Run(const c10::OperatorHandle& op) {
    waits_ = facts_.host_wait == HostWait::kForSize ||
             (facts_.host_wait == HostWait::kWithoutOutputSize &&
              stack_.back().isNone());
    for (size_t i = 0; i < facts_.roles.size(); ++i) {
      c10::IValue& value = stack_[first_ + i];
      ChangeTensors(value, [&](at::Tensor tensor) {
        return ToHost(std::move(tensor), i);
      });
      if (!value.isDevice()) continue;
      if (!where_) where_ = value.toDevice();
      value = c10::Device(c10::kCPU);
    }
    TORCH_CHECK(where_.has_value(), facts_.name,
                " was given no tensor on the device");
    TORCH_CHECK(!stray_cpu_tensor_,
                "Expected all tensors to be on the same device, but found at "
                "least two devices, ",
                *where_, " and cpu! (in ", facts_.name, ")");
    at::globalContext().lazyInitDevice(where_->type());
    device_ = &UseDevice(*where_);
    const StreamRef stream = CurrentStream(*device_);
    // Indices on the CPU are uploaded by a blocking copy first.
    if (uploads_indices_) WaitFor(stream);
    SwapGenerators();
    NoteIndexing();
    {
      const CpuScope scope(*device_);
      op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), &stack_);
      for (Argument& argument : arguments_) Finish(argument);
      for (size_t i = first_; i < stack_.size(); ++i)
        ChangeTensors(stack_[i], [&](at::Tensor result) {
          return ToDevice(std::move(result));
        });
    }
    // An operator that needs a size waits for it, and then queues the rest of
    // its work.
    if (waits_) WaitFor(stream);
    ActiveMachine()->Launch(
        stream, {.name = facts_.name, .operands = absl::MakeSpan(operands_)});
    if (facts_.host_wait == HostWait::kForResult) WaitFor(stream);
  }

 private:
  struct Argument {
    at::Tensor device;
    at::Tensor host;
    // Kept apart from `host`, to which a kernel may give another storage.
    c10::Storage host_storage;
    Role role;
    size_t position;
  };

  const Profile& profile() const { return device_->driver.profile(); }

  at::Tensor ToHost(at::Tensor tensor, size_t position) {
    Role role = facts_.roles[position];
    if (role == Role::kWritesInTraining)
      role = !facts_.training_flag ||
                     stack_[first_ + *facts_.training_flag].toBool()
                 ? Role::kWrites
                 : Role::kReads;
    const bool is_index = role == Role::kReadsAnywhere;
    if (is_index && facts_.host_wait == HostWait::kWithMask &&
        !tensor.is_cpu() &&
        (tensor.scalar_type() == c10::kBool ||
         tensor.scalar_type() == c10::kByte)) {
      waits_ = !IsMaskedFill();
    }
    if (tensor.is_cpu()) {
      const bool scalar = tensor.dim() == 0 && role != Role::kWrites;
      stray_cpu_tensor_ |= !scalar && !is_index;
      uploads_indices_ |= !scalar && is_index;
      return tensor;
    }
    TORCH_CHECK(tensor.device() == where_.value_or(tensor.device()),
                "Expected all tensors to be on the same device, but found at "
                "least two devices, ",
                *where_, " and ", tensor.device(), "! (in ", facts_.name, ")");
    where_ = tensor.device();
    // What shares a storage or is the same tensor on the device must be so on
    // the CPU too.
    const auto sharing =
        std::ranges::find_if(arguments_, [&](const Argument& other) {
          return other.device.storage().is_alias_of(tensor.storage());
        });
    c10::Storage storage =
        sharing != arguments_.end()
            ? sharing->host_storage
            : HostStorage(tensor.storage(), role == Role::kWrites);
    const auto same = std::ranges::find_if(
        arguments_,
        [&](const Argument& other) { return other.device.is_same(tensor); });
    at::Tensor host =
        same != arguments_.end() ? same->host : ViewOver(storage, tensor);
    return arguments_
        .emplace_back(Argument{std::move(tensor), std::move(host),
                               std::move(storage), role, position})
        .host;
  }

  // index_put_ of one CPU number under a mask needs no count of the mask.
  bool IsMaskedFill() const {
    if (facts_.roles[0] != Role::kWrites) return false;
    const at::Tensor& values = stack_[first_ + 2].toTensor();
    return values.is_cpu() && values.numel() == 1 &&
           !stack_[first_ + 3].toBool();
  }

  void SwapGenerators() {
    for (size_t i = 0; i < facts_.roles.size(); ++i) {
      if (facts_.is_generator[i])
        stack_[first_ + i] = HostGenerator(
            stack_[first_ + i].toOptional<at::Generator>(), *where_);
    }
  }

  // Finds the slices of the first argument that an indexing operator touches.
  void NoteIndexing() {
    if (facts_.indexing == Indexing::kNone) return;
    at::Tensor index;
    if (facts_.indexing == Indexing::kIndexList) {
      const c10::ArrayRef<c10::IValue> list = stack_[first_ + 1].toListRef();
      const auto given =
          std::ranges::find_if(list, [](const c10::IValue& item) {
            return item.isTensor() && item.toTensor().defined();
          });
      if (given == list.end()) return;
      indexed_dim_ = given - list.begin();
      index = given->toTensor();
    } else {
      if (facts_.indexing == Indexing::kDimAndIndex)
        indexed_dim_ = stack_[first_ + 1].toInt();
      index = stack_[first_ + (facts_.indexing == Indexing::kRows ? 1 : 2)]
                  .toTensor();
    }
    const bool integral =
        index.scalar_type() == c10::kLong || index.scalar_type() == c10::kInt;
    if (!integral || stack_[first_].toTensor().dim() == 0) return;
    const CpuScope scope(*device_);
    const at::Tensor values = index.to(c10::kLong).contiguous();
    indices_.emplace(values.const_data_ptr<int64_t>(),
                     values.const_data_ptr<int64_t>() + values.numel());
  }

  // Each run of neighbouring indices is one access.
  void AddIndexedOperands(const at::Tensor& tensor, bool writes) {
    std::vector<int64_t>& indices = *indices_;
    for (int64_t& index : indices)
      index += index < 0 ? tensor.size(indexed_dim_) : 0;
    std::ranges::sort(indices);
    for (size_t first = 0, last = 0; first < indices.size(); first = ++last) {
      while (last + 1 < indices.size() &&
             indices[last + 1] <= indices[last] + 1)
        ++last;
      AddOperand(operands_,
                 tensor.slice(indexed_dim_, indices[first], indices[last] + 1),
                 writes);
    }
  }

  // Carries back what the kernel did to an output's size, and notes the access.
  void Finish(Argument& argument) {
    const bool writes = argument.role == Role::kWrites;
    if (writes) {
      NarrowIfNeeded(profile(), argument.host);
      const c10::Storage& storage = argument.device.storage();
      if (argument.host_storage.data() != storage.data()) {
        const size_t bytes = argument.host_storage.nbytes();
        storage.set_data_ptr(
            Adopt(*device_, argument.host_storage.mutable_data_ptr(), bytes));
        storage.set_nbytes(bytes);
        argument.host_storage.set_data_ptr(
            c10::DataPtr(storage.mutable_data(), c10::kCPU));
      }
      c10::TensorImpl& impl = *argument.device.unsafeGetTensorImpl();
      const at::Tensor& host = argument.host;
      if (!host.storage().is_alias_of(argument.host_storage))
        impl.set_storage_keep_dtype(DeviceStorage(host.storage()));
      if (host.sizes() != impl.sizes() || host.strides() != impl.strides() ||
          host.storage_offset() != impl.storage_offset()) {
        impl.set_sizes_and_strides(host.sizes(), host.strides(),
                                   host.storage_offset());
      }
      if (host.is_conj() != impl.is_conj()) impl._set_conj(host.is_conj());
    }
    if (argument.position == 0 && indices_) {
      AddIndexedOperands(argument.device, writes);
    } else {
      AddOperand(operands_, argument.device, writes);
    }
  }

  const Argument* Owner(const c10::Storage& host_storage) const {
    const auto found =
        std::ranges::find_if(arguments_, [&](const Argument& argument) {
          return argument.host_storage.is_alias_of(host_storage);
        });
    return found == arguments_.end() ? nullptr : &*found;
  }

  // A storage that the kernel made becomes the device's where it lies.
  c10::Storage DeviceStorage(const c10::Storage& storage) {
    if (const Argument* owner = Owner(storage)) return owner->device.storage();
    if (storage.device().is_cpu()) {
      storage.set_data_ptr_noswap(
          Adopt(*device_, storage.mutable_data_ptr(), storage.nbytes()));
      storage.unsafeGetStorageImpl()->set_allocator(
          c10::GetAllocator(where_->type()));
    }
    return storage;
  }

  at::Tensor ToDevice(at::Tensor result) {
    for (const Argument& argument : arguments_) {
      if (argument.host.is_same(result)) return argument.device;
    }
    if (!result.is_cpu()) return result;
    TORCH_CHECK_NOT_IMPLEMENTED(result.layout() == c10::kStrided &&
                                    !result.is_quantized() &&
                                    !result.is_nested(),
                                facts_.name,
                                " makes a sparse, quantized, nested or MKL-DNN "
                                "tensor, which the simulator does not have");
    CheckType(profile(), result.scalar_type());
    const bool is_new = Owner(result.storage()) == nullptr;
    if (is_new && result.storage().device().is_cpu())
      NarrowIfNeeded(profile(), result);
    c10::TensorImpl& impl = *result.unsafeGetTensorImpl();
    impl.set_storage_keep_dtype(DeviceStorage(result.storage()));
    impl._change_backend_component_keys(TorchDevice(*device_));
    if (is_new) AddOperand(operands_, result, /*writes=*/true);
    return result;
  }

  const OperatorFacts& facts_;
  torch::jit::Stack& stack_;
  const size_t first_;
  std::optional<c10::Device> where_;
  SimDevice* device_ = nullptr;
  absl::InlinedVector<Argument, 4> arguments_;
  Operands operands_;
  bool stray_cpu_tensor_ = false;
  bool uploads_indices_ = false;
  bool waits_ = false;
  int64_t indexed_dim_ = 0;
  std::optional<std::vector<int64_t>> indices_;
};

}  // namespace

void CallOnCpu(const OperatorFacts& facts, const c10::OperatorHandle& op,
               torch::jit::Stack& stack) {
  if (facts.scalar_value) {
    const size_t first = stack.size() - facts.roles.size();
    const c10::Device device = stack[first].toTensor().device();
    c10::IValue& value = stack[first + *facts.scalar_value];
    if (value.toTensor().dim() == 0 && !value.toTensor().is_cpu() &&
        value.toTensor().device() != device) {
      value = value.toTensor().cpu();
      return op.callBoxed(stack);
    }
  }
  CpuCall(facts, stack).Run(op);
}

}  // namespace accel::sim::internal
