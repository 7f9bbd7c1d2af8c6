#include "accel/api/streams.h"

#include <memory>
#include <utility>

#include "absl/strings/str_cat.h"

#include "accel/backends/internal/torch_event.h"
#include "accel/base/status_macros.h"
#include "accel/device/torch/convert.h"
#include "accel/device/torch/internal/versions.h"
#include "accel/stream/internal/stream_access.h"

namespace accel {
namespace {

using internal::Located;
using internal::StreamAccess;

bool IsEmulated(const Backend& backend) {
  return !backend.device->capabilities().Has(Capability::kConcurrentStreams);
}

}  // namespace

absl::StatusOr<Stream> NewStream(Device device, int priority,
                                 const Registry& registry) {
  ACCEL_ASSIGN_OR_RETURN(const Located at,
                         registry.internal_table().Locate(device));
  ACCEL_ASSIGN_OR_RETURN(
      const StreamId id,
      at.state->backend().stream->NewStream(at.index, priority));
  return StreamAccess::Make(at.state->backend(), at.index, id);
}

absl::StatusOr<Stream> DefaultStream(Device device, const Registry& registry) {
  ACCEL_ASSIGN_OR_RETURN(const Located at,
                         registry.internal_table().Locate(device));
  ACCEL_ASSIGN_OR_RETURN(const StreamId id,
                         at.state->backend().stream->DefaultStream(at.index));
  return StreamAccess::Make(at.state->backend(), at.index, id);
}

absl::StatusOr<c10::Stream> ToTorch(const Stream& stream) {
  ACCEL_ASSIGN_OR_RETURN(const c10::Device device, ToTorch(stream.device()));
  return internal::TorchStream(
      device, IsEmulated(StreamAccess::BackendOf(stream)) ? 0 : stream.id());
}

absl::StatusOr<Stream> FromTorch(const c10::Stream& stream,
                                 const Registry& registry) {
  ACCEL_ASSIGN_OR_RETURN(const Device device, FromTorch(stream.device()));
  ACCEL_ASSIGN_OR_RETURN(const Located at,
                         registry.internal_table().Locate(device));
  if (IsEmulated(at.state->backend())) return DefaultStream(device, registry);
  return StreamAccess::Make(at.state->backend(), at.index, stream.id());
}

absl::StatusOr<const c10::Event*> ToTorch(const Event& event) {
  if (const auto* native = dynamic_cast<const internal::TorchEvent*>(
          StreamAccess::BackendEventOf(event)))
    return &native->event();
  return absl::FailedPreconditionError(
      StreamAccess::BackendEventOf(event) == nullptr
          ? "the event has not been recorded"
          : "the event is emulated, so LibTorch has none for it");
}

absl::StatusOr<Event> FromTorch(c10::Event&& event, const Registry& registry) {
  const Timing timing =
      internal::IsTimed(event.flag()) ? Timing::kOn : Timing::kOff;
  if (!event.was_marked_for_recording()) return Event(timing);
  const c10::Device torch_device(event.device_type(), event.device_index());
  ACCEL_ASSIGN_OR_RETURN(const Device device, FromTorch(torch_device));
  ACCEL_ASSIGN_OR_RETURN(const Stream home, CurrentStream(device, registry));
  if (IsEmulated(StreamAccess::BackendOf(home))) {
    return absl::FailedPreconditionError(absl::StrCat(
        "events are emulated on ", device, "; record an accel::Event instead"));
  }
  return StreamAccess::Adopt(
      home, timing,
      std::make_unique<internal::TorchEvent>(torch_device, std::move(event)));
}

}  // namespace accel
