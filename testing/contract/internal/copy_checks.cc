#include <vector>

#include "ATen/core/Tensor.h"
#include "ATen/ops/arange.h"

#include "accel/testing/contract/internal/check.h"

namespace accel::internal {
namespace {

// Exact in float32 up to 2^24 elements.
at::Tensor Counting(int64_t count) { return at::arange(count, c10::kFloat); }

// The source is overwritten and freed as soon as the call returns.
absl::Status UploadLetsGo(const Subject& s, int64_t count) {
  if (s.device.is_cpu()) return Skip("the CPU has no uploads");
  at::Tensor source = Counting(count);
  ACCEL_ASSIGN_OR_RETURN(const at::Tensor uploaded,
                         To(source, s.device, {}, s.registry));
  source.zero_();
  source.reset();
  ACCEL_ASSIGN_OR_RETURN(const at::Tensor back,
                         To(uploaded, Device(), {}, s.registry));
  ACCEL_REQUIRE(back.equal(Counting(count)),
                "the bytes changed on the way to the device and back");
  return absl::OkStatus();
}

absl::Status AsyncRoundTrip(const Subject& s) {
  const at::Tensor source = Counting(100'003);
  ACCEL_ASSIGN_OR_RETURN(const Stream current,
                         CurrentStream(s.device, s.registry));
  ACCEL_ASSIGN_OR_RETURN(const AsyncCopy upload,
                         CopyAsync(source, s.device, std::nullopt, s.registry));
  ACCEL_ASSIGN_OR_RETURN(const at::Tensor uploaded, upload.WaitOn(current));
  ACCEL_ASSIGN_OR_RETURN(
      const AsyncCopy download,
      CopyAsync(uploaded.add(1), Device(), std::nullopt, s.registry));
  ACCEL_ASSIGN_OR_RETURN(const at::Tensor back, download.Wait());
  ACCEL_REQUIRE(back.equal(source.add(1)),
                "the result was handed over before it was complete");
  return absl::OkStatus();
}

absl::Status PrefetchesInOrder(const Subject& s) {
  constexpr int kLayers = 6;
  std::vector<std::vector<at::Tensor>> layers(kLayers);
  at::Tensor expected = Counting(50'000);
  ACCEL_ASSIGN_OR_RETURN(
      at::Tensor total,
      To(expected.clone(), s.device, {.non_blocking = false}, s.registry));
  for (int i = 0; i < kLayers; ++i) {
    layers[i] = {Counting(50'000).add(i)};
    expected = expected.mul(2).sub(layers[i][0]);
  }
  ACCEL_ASSIGN_OR_RETURN(Prefetcher prefetcher,
                         PrefetchTensors(layers, s.device, {}, s.registry));
  for (int i = 0; i < kLayers; ++i) {
    ACCEL_ASSIGN_OR_RETURN(const auto weights, prefetcher.Acquire(i));
    total = total.mul(2).sub(weights[0]);
  }
  ACCEL_REQUIRE(total.cpu().equal(expected),
                "a layer was used before its upload, or after its eviction");
  return absl::OkStatus();
}

constexpr Check kCopyChecks[] = {
    {"copy.small_upload_lets_go",
     [](const Subject& s) { return UploadLetsGo(s, 1001); }},
    {"copy.large_upload_lets_go",
     [](const Subject& s) {
       return UploadLetsGo(s, kStagingThresholdBytes / 4 + 12'345);
     }},
    {"copy.async_round_trip", AsyncRoundTrip},
    {"copy.prefetches_in_order", PrefetchesInOrder}};

}  // namespace

absl::Span<const Check> CopyChecks() { return kCopyChecks; }

}  // namespace accel::internal
