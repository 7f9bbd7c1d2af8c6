#include "accel/examples/hazards/gallery.h"

#include <cstring>
#include <thread>

#include "ATen/ATen.h"

#include "accel/examples/hazards/streams.h"

namespace gallery {
namespace {

using at::Tensor;
using c10::Stream;
using c10::StreamGuard;

constexpr bool kNonBlocking = true;

Tensor Pinned() { return at::ones({1024}).pin_memory(); }
Tensor Upload(const Tensor& host) { return host.to(at::kCUDA, kNonBlocking); }

// A tensor that every stream may use.
Tensor Ready(c10::Device device = at::kCUDA) {
  return at::ones({32, 32}).to(device);
}

void UseBeforeUpload(bool fixed) {
  const Stream side = NewStream();
  const Tensor weights = On(side, [] { return Upload(Pinned()); });
  if (fixed) Wait(CurrentStream(), side);
  weights.sum();
}

void SideStreamStartsEarly(bool fixed) {
  const Tensor x = Ready() * 2;
  const Stream side = NewStream();
  if (fixed) Wait(side, CurrentStream());
  On(side, [&] { return x.sum(); });
}

void OverwriteWhileRead(bool fixed) {
  const Tensor x = Ready();
  const Stream side = NewStream();
  On(side, [&] { return x.sum(); });
  if (fixed) Wait(CurrentStream(), side);
  x.zero_();
}

void EventRecordedTooEarly(bool fixed) {
  const Tensor x = Ready();
  const Stream side = NewStream();
  c10::Event done(at::kCUDA);
  done.record(side);
  On(side, [&] { x.add_(1); });
  if (fixed) done.record(side);
  done.block(CurrentStream());
  x.sum();
}

void OverlappingColumns(bool fixed) {
  const Tensor x = Ready();
  On(NewStream(), [&] { x.slice(1, 0, fixed ? 16 : 17).zero_(); });
  On(NewStream(), [&] { x.slice(1, 16).zero_(); });
}

void ItemWaitsForAnotherStream(bool fixed) {
  const Tensor x = Ready();
  const Stream side = NewStream();
  On(side, [&] { x.add_(1); });
  On(fixed ? side : CurrentStream(),
     [] { return at::ones({}, at::kCUDA).item(); });
  x.sum();
}

void JoinIsNoWait(bool fixed) {
  const Tensor x = Ready();
  std::thread([&] {
    const StreamGuard guard(NewStream());
    x.add_(1);
    if (fixed) CurrentStream().synchronize();
  }).join();
  x.sum();
}

void PeerCopyMissesSideStream(bool fixed) {
  const c10::Device second(at::kCUDA, 1);
  const Tensor x = Ready(second);
  const Stream side = NewStream(second);
  On(side, [&] { x.add_(1); });
  if (fixed) Wait(CurrentStream(second), side);
  x.copy_(Ready());
}

void GradientReadOnSideStream(bool fixed) {
  const Tensor weights = Ready().requires_grad_();
  weights.square().sum().backward();
  const Stream side = NewStream();
  if (fixed) Wait(side, CurrentStream());
  On(side, [&] { return weights.grad().sum(); });
}

// Uploads layers on one stream and computes on another, calling `before_free`
// for each.
template <typename BeforeFree>
void Offload(BeforeFree before_free) {
  const Stream transfer = NewStream();
  for (int layer = 0; layer < 3; ++layer) {
    const Tensor weights = On(transfer, [] { return Upload(Pinned()); });
    Wait(CurrentStream(), transfer);
    weights.sum();
    before_free(weights, transfer);
  }
}

void MissingRecordStream(bool fixed) {
  Offload([&](const Tensor& weights, Stream) {
    if (fixed) weights.record_stream(CurrentStream());
  });
}

void RecordStreamNamesTransfer(bool fixed) {
  Offload([&](const Tensor& weights, Stream transfer) {
    weights.record_stream(fixed ? CurrentStream() : transfer);
  });
}

void FreeWithoutWait(bool fixed) {
  Offload([&](const Tensor&, Stream transfer) {
    if (fixed) Wait(transfer, CurrentStream());
  });
}

void FreshTensorHasAPast(bool fixed) {
  Ready().mul_(2);
  const Tensor buffer = at::empty({32, 32}, at::kCUDA);
  const Stream side = NewStream();
  if (fixed) Wait(side, CurrentStream());
  On(side, [&] { buffer.zero_(); });
}

void RefillPinnedSource(bool fixed) {
  const Tensor batch = Pinned();
  Upload(batch);
  if (fixed) CurrentStream().synchronize();
  batch.fill_(2);
}

void RefillThroughPointer(bool fixed) {
  const Tensor batch = Pinned();
  void* bytes = batch.data_ptr();
  Upload(batch);
  c10::Event sent(at::kCUDA);
  sent.record(CurrentStream());
  if (fixed) sent.synchronize();
  std::memset(bytes, 0, batch.nbytes());
}

void ReadBeforeDownload(bool fixed) {
  const Tensor host = Ready().to(at::kCPU, kNonBlocking);
  if (fixed) CurrentStream().synchronize();
  host.sum();
}

void ReadThroughPointer(bool fixed) {
  const Tensor host = Ready().to(at::kCPU, kNonBlocking);
  while (fixed && !CurrentStream().query()) {
  }
  TORCH_CHECK(host.const_data_ptr<float>()[5] == 1);
}

void PageableDownloadOnXpu(bool fixed) {
  const Tensor host = at::empty({32, 32});
  host.copy_(Ready(at::kXPU), kNonBlocking);
  if (fixed) CurrentStream(at::kXPU).synchronize();
  host.sum();
}

void TemporarySourceOnMps(bool fixed) {
  const Tensor uploaded =
      at::ones({1024}).to(at::kMPS, /*non_blocking=*/!fixed);
  uploaded.sum().item();
}

void PinnedOwnerFreed(bool fixed) {
  const Tensor owner = Pinned();
  Upload(fixed ? owner.slice(0, 0, 512)
               : at::from_blob(owner.data_ptr(), {512}));
}

}  // namespace

const std::vector<Program>& Programs() {
  static const std::vector<Program> programs = {
      {"use_before_upload", "cuda=1", "stream-race", UseBeforeUpload},
      {"side_stream_starts_early", "cuda=1", "stream-race",
       SideStreamStartsEarly},
      {"overwrite_while_read", "cuda=1", "stream-race", OverwriteWhileRead},
      {"event_recorded_too_early", "cuda=1", "stream-race",
       EventRecordedTooEarly},
      {"overlapping_columns", "cuda=1", "stream-race", OverlappingColumns},
      {"item_waits_for_another_stream", "cuda=1", "stream-race",
       ItemWaitsForAnotherStream},
      {"join_is_no_wait", "cuda=1", "stream-race", JoinIsNoWait},
      {"peer_copy_misses_side_stream", "cuda=2", "stream-race",
       PeerCopyMissesSideStream},
      {"gradient_read_on_side_stream", "cuda=1", "stream-race",
       GradientReadOnSideStream},
      {"missing_record_stream", "cuda=1", "block-reuse", MissingRecordStream},
      {"record_stream_names_transfer", "cuda=1", "block-reuse",
       RecordStreamNamesTransfer},
      {"free_without_wait", "cuda=1", "block-reuse", FreeWithoutWait},
      {"fresh_tensor_has_a_past", "cuda=1", "block-reuse", FreshTensorHasAPast},
      {"refill_pinned_source", "cuda=1", "host-write", RefillPinnedSource},
      {"refill_through_pointer", "cuda=1", "host-write", RefillThroughPointer},
      {"read_before_download", "cuda=1", "host-read", ReadBeforeDownload},
      {"read_through_pointer", "cuda=1", "host-read", ReadThroughPointer},
      {"pageable_download_on_xpu", "xpu=1", "host-read", PageableDownloadOnXpu},
      {"temporary_source_on_mps", "mps=1", "freed-source",
       TemporarySourceOnMps},
      {"pinned_owner_freed", "cuda=1", "freed-source", PinnedOwnerFreed},
  };
  return programs;
}

}  // namespace gallery
