#include <future>

#include "ATen/core/Tensor.h"
#include "ATen/ops/zeros.h"
#include "absl/time/clock.h"
#include "c10/core/impl/DeviceGuardImplInterface.h"

#include "accel/testing/contract/internal/check.h"

namespace accel::internal {
namespace {

constexpr int kSteps = 50;

// Enough work that the device is still at it when this returns. Each element
// ends as kSteps.
absl::StatusOr<at::Tensor> QueueWork(const Subject& s, const Stream& stream) {
  ACCEL_ASSIGN_OR_RETURN(const StreamGuard guard, MakeStreamGuard(stream));
  at::Tensor tensor = at::zeros({1 << 18}, s.torch_device);
  for (int i = 0; i < kSteps; ++i) tensor.add_(1);
  return tensor;
}

absl::Status RequireComplete(const at::Tensor& work) {
  const float least = work.min().item<float>();
  ACCEL_REQUIRE(least == kSteps, "only ", least, " of ", kSteps,
                " steps had been done");
  return absl::OkStatus();
}

absl::Status GuardIsPerThread(const Subject& s) {
  ACCEL_ASSIGN_OR_RETURN(const Stream before,
                         CurrentStream(s.device, s.registry));
  ACCEL_ASSIGN_OR_RETURN(const Stream side, NewStream(s.device, 0, s.registry));
  const auto current = [&] { return CurrentStream(s.device, s.registry); };
  {
    ACCEL_ASSIGN_OR_RETURN(const StreamGuard guard, MakeStreamGuard(side));
    ACCEL_REQUIRE(current().value_or(before) == side && side != before,
                  "the guard did not make a new stream current");
    ACCEL_ASSIGN_OR_RETURN(const c10::Stream converted, ToTorch(side));
    ACCEL_REQUIRE(c10::impl::getDeviceGuardImpl(s.torch_device.type())
                          ->getStream(s.torch_device)
                          .id() == converted.id(),
                  "LibTorch's current stream is another");
    ACCEL_ASSIGN_OR_RETURN(const Stream initial,
                           DefaultStream(s.device, s.registry));
    ACCEL_REQUIRE(
        std::async(std::launch::async, current).get().value_or(side) == initial,
        "a new thread is not on the default stream");
  }
  ACCEL_REQUIRE(current().value_or(side) == before,
                "the guard did not restore the stream");
  return absl::OkStatus();
}

absl::Status AcceptsAnyPriority(const Subject& s) {
  for (const int priority : {-100, -1, 1, 100}) {
    ACCEL_ASSIGN_OR_RETURN(const Stream stream,
                           NewStream(s.device, priority, s.registry));
    ACCEL_RETURN_IF_ERROR(stream.Synchronize());
  }
  return absl::OkStatus();
}

absl::Status SynchronizeDrains(const Subject& s) {
  ACCEL_ASSIGN_OR_RETURN(const Stream side, NewStream(s.device, 0, s.registry));
  for (const bool whole_device : {false, true}) {
    ACCEL_ASSIGN_OR_RETURN(const at::Tensor work, QueueWork(s, side));
    ACCEL_ASSIGN_OR_RETURN(const Event end, side.Record());
    ACCEL_RETURN_IF_ERROR(whole_device ? Synchronize(s.device, s.registry)
                                       : side.Synchronize());
    ACCEL_ASSIGN_OR_RETURN(const bool done, end.Query());
    ACCEL_REQUIRE(done, "work is pending after the ",
                  whole_device ? "device" : "stream", " was synchronized");
    ACCEL_RETURN_IF_ERROR(RequireComplete(work));
  }
  return absl::OkStatus();
}

absl::Status QueryIsTruthful(const Subject& s) {
  ACCEL_ASSIGN_OR_RETURN(const Stream side, NewStream(s.device, 0, s.registry));
  ACCEL_ASSIGN_OR_RETURN(const at::Tensor work, QueueWork(s, side));
  ACCEL_ASSIGN_OR_RETURN(const Event end, side.Record());
  const absl::Time deadline = absl::Now() + absl::Seconds(20);
  for (bool idle = false; !idle;) {
    ACCEL_REQUIRE(absl::Now() < deadline,
                  "the stream was still busy after 20 s");
    ACCEL_ASSIGN_OR_RETURN(idle, side.Query());
  }
  ACCEL_ASSIGN_OR_RETURN(const bool done, end.Query());
  ACCEL_REQUIRE(done, "the stream says it is idle, but its event is pending");
  return RequireComplete(work);
}

absl::Status WaitOrdersWork(const Subject& s) {
  ACCEL_ASSIGN_OR_RETURN(const Stream current,
                         CurrentStream(s.device, s.registry));
  ACCEL_ASSIGN_OR_RETURN(const Stream side, NewStream(s.device, 0, s.registry));
  ACCEL_ASSIGN_OR_RETURN(const at::Tensor work, QueueWork(s, side));
  ACCEL_ASSIGN_OR_RETURN(const Event end, side.Record());
  ACCEL_RETURN_IF_ERROR(current.Wait(end));
  ACCEL_RETURN_IF_ERROR(RecordStream(work, current));
  ACCEL_RETURN_IF_ERROR(RequireComplete(work));
  ACCEL_ASSIGN_OR_RETURN(const bool done, end.Query());
  ACCEL_REQUIRE(done, "work behind a wait finished before the event did");
  return absl::OkStatus();
}

absl::Status EventsMeasureTime(const Subject& s) {
  ACCEL_ASSIGN_OR_RETURN(const Stream stream,
                         CurrentStream(s.device, s.registry));
  ACCEL_ASSIGN_OR_RETURN(const Event start, stream.Record(Timing::kOn));
  ACCEL_RETURN_IF_ERROR(QueueWork(s, stream).status());
  ACCEL_ASSIGN_OR_RETURN(const Event end, stream.Record(Timing::kOn));
  // The order that hangs LibTorch's own MPS events.
  ACCEL_RETURN_IF_ERROR(end.Synchronize());
  ACCEL_ASSIGN_OR_RETURN(const absl::Duration elapsed, end.ElapsedSince(start));
  ACCEL_REQUIRE(elapsed > absl::ZeroDuration() && elapsed < absl::Minutes(1),
                "the work took ", absl::FormatDuration(elapsed));
  return absl::OkStatus();
}

constexpr Check kStreamChecks[] = {
    {"stream.guard_is_per_thread", GuardIsPerThread},
    {"stream.accepts_any_priority", AcceptsAnyPriority},
    {"stream.synchronize_drains", SynchronizeDrains},
    {"stream.query_is_truthful", QueryIsTruthful},
    {"stream.wait_orders_work", WaitOrdersWork},
    {"stream.events_measure_time", EventsMeasureTime}};

}  // namespace

absl::Span<const Check> StreamChecks() { return kStreamChecks; }

}  // namespace accel::internal
