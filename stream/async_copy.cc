#include "accel/stream/async_copy.h"

#include <utility>

#include "ATen/core/Tensor.h"
#include "absl/strings/str_cat.h"
#include "c10/core/GradMode.h"

#include "accel/base/status_macros.h"
#include "accel/device/torch/convert.h"
#include "accel/device/torch/errors.h"
#include "accel/stream/internal/copy.h"

namespace accel {
namespace {

using internal::Located;

absl::Status HandleMovedFrom() {
  return absl::FailedPreconditionError("the copy's handle was moved from");
}

// A download can be left in flight only into pinned memory. If there is none
// to be had, the policy makes it a blocking one.
at::Tensor MakeResult(const at::Tensor& source, const Located& from,
                      const Located& to) {
  if (to.device().is_cpu() &&
      from.state->device().capabilities().Has(Capability::kPinnedMemory)) {
    absl::StatusOr<at::Tensor> pinned = CatchTorchErrors(
        [&] { return internal::PinnedEmptyLike(source, from); });
    if (pinned.ok()) return *std::move(pinned);
  }
  return internal::EmptyLike(source, to);
}

}  // namespace

struct AsyncCopy::State {
  State(at::Tensor source, Located target)
      : source(std::move(source)), target(target) {}
  ~State() { done.Synchronize().IgnoreError(); }

  // An alias, which holds the memory whatever becomes of the caller's tensor.
  at::Tensor source;
  Located target;
  at::Tensor result;
  Event done;
};

absl::StatusOr<AsyncCopy> internal::StartCopy(
    const BackendTable& backends, const at::Tensor& source, Device device,
    const std::optional<Stream>& stream) {
  if (!source.defined())
    return absl::InvalidArgumentError("the source tensor is undefined");
  ACCEL_ASSIGN_OR_RETURN(const Device source_device,
                         FromTorch(source.device()));
  ACCEL_ASSIGN_OR_RETURN(const Located from, backends.Locate(source_device));
  ACCEL_ASSIGN_OR_RETURN(const Located to, backends.Locate(device));
  const Located& carrier = source.is_cpu() ? to : from;
  ACCEL_ASSIGN_OR_RETURN(
      const Stream transfer,
      stream ? *stream
             : carrier.state->TransferStream(
                   carrier.index,
                   source.is_cpu() ? Direction::kUpload : Direction::kOut));
  if (transfer.device() != carrier.device()) {
    return absl::InvalidArgumentError(
        absl::StrCat("a copy from ", from.device(), " to ", to.device(),
                     " runs on a stream of ", carrier.device(), ", not of ",
                     transfer.device()));
  }
  if (!source.is_cpu()) {
    ACCEL_ASSIGN_OR_RETURN(const Stream producer,
                           from.state->CurrentStream(from.index));
    ACCEL_RETURN_IF_ERROR(transfer.Wait(producer));
  }

  auto state = std::make_unique<AsyncCopy::State>(source.variable_data(), to);
  ACCEL_ASSIGN_OR_RETURN(const StreamGuard guard, MakeStreamGuard(transfer));
  const c10::AutoGradMode no_grad(false);
  ACCEL_ASSIGN_OR_RETURN(state->result, CatchTorchErrors([&] {
                           return MakeResult(source, from, to);
                         }));
  const bool between_vendors =
      !source.is_cpu() && !device.is_cpu() && from.state != to.state;
  absl::Status status =
      CopyInto(backends, state->result, source, /*non_blocking=*/true);
  if (status.ok() && !between_vendors) status = state->done.Record(transfer);
  if (status.ok()) return AsyncCopy(std::move(state));
  // Part of the copy may be queued, and must not outlive its tensors.
  transfer.Synchronize().IgnoreError();
  return status;
}

AsyncCopy::AsyncCopy(std::unique_ptr<State> state) : state_(std::move(state)) {}
AsyncCopy::AsyncCopy(AsyncCopy&&) noexcept = default;
AsyncCopy& AsyncCopy::operator=(AsyncCopy&&) noexcept = default;
AsyncCopy::~AsyncCopy() = default;

absl::StatusOr<bool> AsyncCopy::Query() const {
  if (state_ == nullptr) return HandleMovedFrom();
  return state_->done.Query();
}

absl::StatusOr<at::Tensor> AsyncCopy::Wait() const {
  if (state_ == nullptr) return HandleMovedFrom();
  ACCEL_RETURN_IF_ERROR(state_->done.Synchronize());
  ACCEL_ASSIGN_OR_RETURN(
      const Stream consumer,
      state_->target.state->CurrentStream(state_->target.index));
  ACCEL_RETURN_IF_ERROR(internal::RecordUse(state_->result, consumer));
  return state_->result;
}

absl::StatusOr<at::Tensor> AsyncCopy::WaitOn(const Stream& consumer) const {
  if (state_ == nullptr) return HandleMovedFrom();
  // This also refuses a stream of another device.
  ACCEL_RETURN_IF_ERROR(internal::RecordUse(state_->result, consumer));
  ACCEL_RETURN_IF_ERROR(state_->result.is_cpu() ? state_->done.Synchronize()
                                                : consumer.Wait(state_->done));
  return state_->result;
}

}  // namespace accel
