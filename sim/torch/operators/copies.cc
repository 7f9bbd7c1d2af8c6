#include "accel/sim/torch/operators/copies.h"

#include <memory>
#include <string_view>

#include "ATen/Context.h"
#include "torch/library.h"

#include "accel/sim/machine/active_machine.h"
#include "accel/sim/machine/copy_rules.h"
#include "accel/sim/machine/substitutions.h"
#include "accel/sim/torch/operators/front_end.h"
#include "accel/sim/torch/operators/refusals.h"
#include "accel/sim/torch/operators/tensor_values.h"
#include "accel/sim/torch/operators/tensors.h"

namespace accel::sim::internal {
namespace {

using Kind = Operation::Kind;

constexpr std::string_view kCopyName = "aten::copy_";

void CopyValues(const SimDevice& device, const at::Tensor& target,
                const at::Tensor& source) {
  if (!target.is_cpu()) GetFrontEnd().WillReplace(target);
  const c10::Storage target_bytes =
      HostStorage(target.storage(), /*writes=*/true);
  const at::Tensor to = ViewOver(target_bytes, target);
  // Tensors that share a storage must still do so, or the CPU's kernel would
  // not see that they overlap.
  to.copy_(target.is_alias_of(source) ? ViewOver(target_bytes, source)
                                      : HostAlias(source, /*writes=*/false));
  if (!target.is_cpu()) NarrowIfNeeded(device.driver.profile(), to);
}

void CopyWithValuesOff(const SimDevice& device, const at::Tensor& target,
                       const at::Tensor& source) {
  // It throws for shapes that do not fit.
  source.expand(target.sizes());
  const Knowledge knowledge = KnowledgeOf(source);
  const auto is_computed = [knowledge](const at::Tensor& end) {
    return knowledge != Knowledge::kPlaceholder ? CanBeKnown(end)
                                                : IsSmallInteger(end);
  };
  if (target.is_cpu()) {
    if (knowledge == Knowledge::kPlaceholder) NotePlaceholder();
    if (is_computed(source)) return CopyValues(device, target, source);
    HostAlias(target, /*writes=*/true).zero_();
  } else if (is_computed(target)) {
    CopyValues(device, target, source);
    NoteComputed(target, knowledge);
  } else {
    NoteNotComputed(target);
  }
}

void MoveBytes(const SimDevice& device, const at::Tensor& target,
               const at::Tensor& source) {
  if (target.dtype() != source.dtype()) {
    for (const at::Tensor& end : {target, source}) {
      if (!end.is_cpu())
        CheckComputes(device.driver.profile(), end.scalar_type());
    }
  }
  for (const at::Tensor* end : {&target, &source}) {
    if (!end->is_cpu()) GetFrontEnd().WillTouch(*end);
  }
  const CpuScope scope(device);
  ValuesAreOff() ? CopyWithValuesOff(device, target, source)
                 : CopyValues(device, target, source);
}

// Between two devices, the copy runs on the source's current stream. That
// stream first waits for the target's, and the target's then waits for the
// copy.
void CopyOnDevices(const at::Tensor& target, const at::Tensor& source) {
  TORCH_CHECK(target.device().type() == source.device().type(),
              "cannot copy from ", source.device(), " to ", target.device(),
              "; go through the CPU");
  const StreamRef from = GetFrontEnd().CurrentStreamOn(source.device());
  const StreamRef to = GetFrontEnd().CurrentStreamOn(target.device());
  Accesses accesses;
  AddAccess(accesses, source, Action::kReads);
  AddAccess(accesses, target, Action::kWrites);
  MoveBytes(*to.device, target, source);
  Streams& streams = ActiveMachine()->streams();
  if (from.device == to.device)
    return GetFrontEnd().Submit(
        from, {kCopyName, Kind::kCompute, absl::MakeSpan(accesses)});
  streams.Wait(from, streams.Record(to));
  GetFrontEnd().Submit(from,
                       {kCopyName, Kind::kPeerCopy, absl::MakeSpan(accesses)});
  streams.Wait(to, streams.Record(from));
  if (from.device->driver.profile().peer_copy_blocks) streams.Synchronize(from);
}

// A host tensor that is laid out otherwise goes through a temporary.
bool IsOneTransfer(const at::Tensor& host, const at::Tensor& on_device) {
  return host.is_contiguous() || (host.is_non_overlapping_and_dense() &&
                                  host.sizes() == on_device.sizes() &&
                                  host.strides() == on_device.strides());
}

// CUDA broadcasts on the host, and converts only contiguous tensors.
bool IsRearrangedOnHost(const at::Tensor& host, const at::Tensor& on_device,
                        bool upload) {
  return (upload && host.numel() != on_device.numel()) ||
         (host.dtype() != on_device.dtype() && !host.is_contiguous());
}

HostTransfer TransferOf(const Profile& profile, const at::Tensor& host,
                        const at::Tensor& on_device, bool upload) {
  // XPU's upload is a port of CUDA's.
  const bool is_as_on_cuda = profile.type == DeviceType::kCuda ||
                             (upload && profile.type == DeviceType::kXpu);
  return {.is_upload = upload,
          .is_pinned = IsPinned(host.storage().data()),
          .bytes = on_device.numel() * on_device.element_size(),
          .is_direct =
              IsOneTransfer(host, on_device) &&
              !(is_as_on_cuda && IsRearrangedOnHost(host, on_device, upload))};
}

void CopyWithHost(const at::Tensor& target, const at::Tensor& source,
                  bool non_blocking) {
  const bool upload = source.is_cpu();
  const at::Tensor& host = upload ? source : target;
  const at::Tensor& on_device = upload ? target : source;
  const StreamRef stream = GetFrontEnd().CurrentStreamOn(on_device.device());
  const Profile& profile = stream.device->driver.profile();
  if (upload && profile.pageable_upload == Profile::PageableUpload::kInPlace &&
      (host.dtype() != on_device.dtype() ||
       !host.is_non_overlapping_and_dense())) {
    // MPS converts into a temporary, and frees that while the copy is in
    // flight.
    return CopyWithHost(target, host.to(on_device.scalar_type()).contiguous(),
                        non_blocking);
  }
  if (!upload && non_blocking && !IsOneTransfer(host, on_device) &&
      profile.internal_quirks.reads_strided_download_early) {
    const at::Tensor temporary = host.new_empty(host.sizes());
    CopyWithHost(temporary, source, non_blocking);
    host.copy_(temporary);
    return;
  }
  const HostTransfer transfer = TransferOf(profile, host, on_device, upload);
  const HostSide side =
      non_blocking ? transfer.HostSideOn(profile) : HostSide::kWaits;
  Accesses accesses;
  AddAccess(accesses, on_device, upload ? Action::kWrites : Action::kReads);
  Operation copy{kCopyName, transfer.kind(), absl::MakeSpan(accesses)};
  const std::shared_ptr<Machine>& machine = ActiveMachine();
  const auto execute_and_submit = [&] {
    MoveBytes(*stream.device, target, source);
    GetFrontEnd().Submit(stream, copy);
  };
  if (side != HostSide::kInFlight) {
    // The host's pages stay guarded. This copy is over when the call returns,
    // so it counts as the host's own access to them.
    if (side == HostSide::kWaits) GetFrontEnd().Synchronize(stream);
    execute_and_submit();
    if (side == HostSide::kWaits) machine->streams().Synchronize(stream);
    return;
  }
  HostCopy host_end{
      BufferOf(host.storage()),
      HostAccess(host, upload ? Action::kReads : Action::kWrites)};
  if (transfer.is_pinned) GetFrontEnd().RecordCopy(host, stream, host_end);
  copy.host_ends = {&host_end, 1};
  machine->host_memory().WithUnguarded(host_end, execute_and_submit);
}

at::Tensor& CopyInto(at::Tensor& target, const at::Tensor& source,
                     bool non_blocking) {
  TORCH_CHECK(!target._is_zerotensor(),
              "ZeroTensors are immutable. Please materialize the tensor using "
              "`.clone()`, if you want a mutable zero tensor.");
  TORCH_CHECK_NOT_IMPLEMENTED(!source.is_meta(),
                              "Cannot copy out of meta tensor; no data!");
  if (source._is_zerotensor()) return target.zero_();
  if (target.is_same(source) || target.is_meta()) return target;
  if (target.numel() == 0) {
    source.expand(target.sizes());
    return target;
  }
  // A lazily cloned target gets its own memory now, before its address is read.
  target.storage().mutable_data();
  if (target.is_cpu() || source.is_cpu()) {
    CopyWithHost(target, source, non_blocking);
  } else {
    CopyOnDevices(target, source);
  }
  return target;
}

at::Tensor CopyFrom(const at::Tensor& source, const at::Tensor& target,
                    bool non_blocking) {
  at::Tensor result = target;
  return CopyInto(result, source, non_blocking);
}

at::Tensor CopyFromAndResize(const at::Tensor& source,
                             const at::Tensor& target) {
  return CopyFrom(source, target.resize_as_(source), false);
}

}  // namespace

void RegisterCopyOperators(torch::Library& library) {
  library.impl("copy_", TORCH_FN(CopyInto));
  library.impl("_copy_from", TORCH_FN(CopyFrom));
  library.impl("_copy_from_and_resize", TORCH_FN(CopyFromAndResize));
}

}  // namespace accel::sim::internal
