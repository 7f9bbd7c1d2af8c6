// Copies, with each vendor's rules for when the host waits.
#include "ATen/Context.h"
#include "ATen/Parallel.h"
#include "absl/cleanup/cleanup.h"
#include "torch/library.h"

#include "accel/sim/c10/state.h"
#include "accel/sim/host/page_faults.h"
#include "accel/sim/kernels/kernels.h"
#include "accel/sim/kernels/tensors.h"

namespace accel::sim::internal {
namespace {

using Kind = Operation::Kind;

constexpr std::string_view kName = "aten::copy_";

void MoveBytes(const SimDevice& device, const at::Tensor& target,
               const at::Tensor& source) {
  const CpuScope scope(device);
  const c10::Storage target_bytes =
      HostStorage(target.storage(), /*writes=*/true);
  const at::Tensor to = ViewOver(target_bytes, target);
  // One storage stays one, for the CPU kernel's check of overlap.
  to.copy_(target.is_alias_of(source) ? ViewOver(target_bytes, source)
                                      : HostAlias(source, /*writes=*/false));
  if (!target.is_cpu()) NarrowIfNeeded(device.driver.profile(), to);
}

// It runs on the source's current stream, between two waits with the target's.
void CopyOnDevices(const at::Tensor& target, const at::Tensor& source) {
  TORCH_CHECK(target.device().type() == source.device().type(),
              "cannot copy from ", source.device(), " to ", target.device(),
              "; go through the CPU");
  const StreamRef from = CurrentStream(UseDevice(source.device()));
  const StreamRef to = CurrentStream(UseDevice(target.device()));
  Machine& machine = *ActiveMachine();
  Operands operands;
  AddOperand(operands, source, /*writes=*/false);
  AddOperand(operands, target, /*writes=*/true);
  MoveBytes(*to.device, target, source);
  if (from.device == to.device)
    return machine.Launch(from,
                          {kName, Kind::kCompute, absl::MakeSpan(operands)});
  machine.Wait(from, machine.Record(to));
  machine.Launch(from, {kName, Kind::kPeerCopy, absl::MakeSpan(operands)});
  machine.Wait(to, machine.Record(from));
  if (from.device->driver.profile().peer_copy_blocks) WaitFor(from);
}

enum class HostSide {
  kWaits,     // The call returns when the copy is done.
  kDoneWith,  // The copy is queued, but needs the host's memory no more.
  kInFlight,
};

HostSide HowItEnds(const Profile& profile, const at::Tensor& host,
                   const at::Tensor& far, bool upload, bool pinned) {
  // A host tensor that is not laid out as one transfer goes through a
  // temporary.
  const bool direct =
      host.is_contiguous() ||
      (host.is_non_overlapping_and_dense() && host.sizes() == far.sizes() &&
       host.strides() == far.strides());
  if (!upload)
    return direct && (pinned || !profile.pageable_download_blocks)
               ? HostSide::kInFlight
               : HostSide::kWaits;
  if (direct && pinned) return HostSide::kInFlight;
  if (profile.pageable_upload == Profile::PageableUpload::kBlocks)
    return HostSide::kWaits;
  return direct && profile.pageable_upload == Profile::PageableUpload::kInPlace
             ? HostSide::kInFlight
             : HostSide::kDoneWith;
}

bool IsHelperThread() {
  return at::in_parallel_region() && at::get_thread_num() != 0;
}

void CopyWithHost(const at::Tensor& target, const at::Tensor& source,
                  bool non_blocking) {
  const bool upload = source.is_cpu();
  const at::Tensor& host = upload ? source : target;
  const at::Tensor& far = upload ? target : source;
  const StreamRef stream = CurrentStream(UseDevice(far.device()));
  const Profile& profile = stream.device->driver.profile();
  if (upload && profile.pageable_upload == Profile::PageableUpload::kInPlace &&
      (host.dtype() != far.dtype() || !host.is_non_overlapping_and_dense())) {
    // MPS converts into a temporary, and frees that while the copy is in
    // flight.
    return CopyWithHost(target, host.to(far.scalar_type()).contiguous(),
                        non_blocking);
  }
  Machine& machine = *ActiveMachine();
  const bool pinned = IsPinned(host.storage().data());
  const HostSide side = non_blocking
                            ? HowItEnds(profile, host, far, upload, pinned)
                            : HostSide::kWaits;
  Operands operands;
  AddOperand(operands, far, /*writes=*/upload);
  Operation copy{kName, pinned ? Kind::kPinnedCopy : Kind::kPageableCopy,
                 absl::MakeSpan(operands)};

  if (side != HostSide::kInFlight) {
    // The host's memory stays protected, since this is the host's own access to
    // it.
    if (side == HostSide::kWaits) WaitFor(stream);
    MoveBytes(*stream.device, target, source);
    machine.Launch(stream, copy);
    if (side == HostSide::kWaits) WaitFor(stream);
    return;
  }
  HostOperand end{
      BufferOf(host.storage()), HostAccess(host, /*writes=*/!upload),
      profile.guards_pinned_memory && OwnsPinnedMemory(host.storage())};
  copy.host = &end;
  HandlePageFaults(&machine, IsHelperThread);
  machine.WithHostWatch([&](HostWatch& watch) { watch.Open(end.buffer); });
  const absl::Cleanup close = [&] {
    machine.WithHostWatch([&](HostWatch& watch) { watch.Close(end.buffer); });
  };
  MoveBytes(*stream.device, target, source);
  machine.Launch(stream, copy);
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
  } else if (target.is_cpu() || source.is_cpu()) {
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

void RegisterCopyKernels(torch::Library& library) {
  library.impl("copy_", TORCH_FN(CopyInto));
  library.impl("_copy_from", TORCH_FN(CopyFrom));
  library.impl("_copy_from_and_resize", TORCH_FN(CopyFromAndResize));
}

}  // namespace accel::sim::internal
