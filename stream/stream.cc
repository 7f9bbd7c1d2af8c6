#include "accel/stream/stream.h"

#include <ostream>

#include "absl/strings/str_cat.h"

#include "accel/base/status_macros.h"

namespace accel {

absl::Status Stream::CannotWait(const Stream& other) const {
  return absl::InvalidArgumentError(
      absl::StrCat("a stream of ", device(), " cannot wait for ",
                   other.device(), ", which is another back end's",
                   device().type() == other.device().type()
                       ? "; was one of them made before its back end, or "
                         "simulated machine, was replaced?"
                       : "; synchronize on the host instead"));
}

absl::Status Stream::Wait(const Stream& other) const {
  if (other == *this) return absl::OkStatus();
  if (other.backend_ != backend_) return CannotWait(other);
  ACCEL_ASSIGN_OR_RETURN(const Event event, other.Record());
  return Wait(event);
}

absl::StatusOr<Event> Stream::Record(Timing timing) const {
  Event event(timing);
  ACCEL_RETURN_IF_ERROR(event.Record(*this));
  return event;
}

std::ostream& operator<<(std::ostream& out, const Stream& stream) {
  return out << "stream " << stream.id() << " of " << stream.device();
}

absl::Status Event::CannotRecord(const Stream& stream) const {
  return absl::InvalidArgumentError(absl::StrCat(
      "an event of ", home_->device(), " cannot be recorded on a stream of ",
      stream.device(), "; use one event for each device"));
}

absl::Status Event::RecordFirst(const Stream& stream) {
  ACCEL_ASSIGN_OR_RETURN(
      std::unique_ptr<BackendEvent> event,
      stream.backend_->stream->NewEvent(stream.index_, timing_));
  ACCEL_RETURN_IF_ERROR(event->Record(stream.id_));
  home_ = stream;
  event_ = std::move(event);
  return absl::OkStatus();
}

absl::StatusOr<bool> Event::Query() const {
  if (event_ == nullptr) return true;
  return event_->Query();
}

absl::Status Event::Synchronize() const {
  return event_ == nullptr ? absl::OkStatus() : event_->Synchronize();
}

absl::StatusOr<absl::Duration> Event::ElapsedSince(const Event& start) const {
  if (timing_ == Timing::kOff || start.timing_ == Timing::kOff) {
    return absl::FailedPreconditionError(
        "elapsed time needs two timed events; create them with Timing::kOn");
  }
  if (event_ == nullptr || start.event_ == nullptr) {
    return absl::FailedPreconditionError(
        "elapsed time needs two recorded events; record both first");
  }
  if (home_->backend_ != start.home_->backend_ ||
      home_->index_ != start.home_->index_) {
    return absl::InvalidArgumentError(
        absl::StrCat("elapsed time needs events of one device, not ",
                     start.home_->device(), " and ", home_->device()));
  }
  ACCEL_RETURN_IF_ERROR(start.Synchronize());
  ACCEL_RETURN_IF_ERROR(Synchronize());
  return event_->ElapsedSince(*start.event_);
}

}  // namespace accel
