// Streams and events, in CUDA's style on every back end.
//
//   accel::Stream side = accel::NewStream(device).value();
//   {
//     accel::StreamGuard guard = accel::UseStream(side).value();
//     y = x * 2;  // Plain LibTorch ops run on `side`.
//   }
//   absl::Status status = accel::CurrentStream(device)->Wait(side);
//
// Nothing here may outlive its back end; those of the default registry last as
// long as the process. Mixing back ends is an InvalidArgument error, and a
// failure of the device is passed on.
#pragma once

#include <iosfwd>
#include <memory>
#include <optional>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"

#include "accel/device/device.h"
#include "accel/memory/fence.h"
#include "accel/stream/backend.h"

namespace accel {

class Event;

// A copyable, thread-safe handle. It owns nothing: vendors pool their streams.
class Stream {
 public:
  Stream(const Backend& backend, int index, StreamId id)
      : backend_(&backend), index_(index), id_(id) {}

  Device device() const { return Device(backend_->device->type(), index_); }
  StreamId id() const { return id_; }
  const Backend& backend() const { return *backend_; }

  // Whether all its work is done. Where streams are emulated on a queue, the
  // answer takes up to about 2 ms.
  absl::StatusOr<bool> Query() const {
    return backend_->stream->Query(index_, id_);
  }
  // Blocks until all its work is done.
  absl::Status Synchronize() const {
    return backend_->stream->Synchronize(index_, id_);
  }

  // Later work on this stream waits for `event`, or for the work now on
  // `other`. The host does not. Either may be on another device of the vendor.
  absl::Status Wait(const Event& event) const;
  absl::Status Wait(const Stream& other) const;

  // A new event, recorded here.
  absl::StatusOr<Event> Record(Timing timing = Timing::kOff) const;

  bool operator==(const Stream&) const = default;

 private:
  friend class Event;
  friend class StreamGuard;

  const Backend* backend_;
  int index_;
  StreamId id_;
};

std::ostream& operator<<(std::ostream& out, const Stream& stream);

// Marks a point in a stream's work. Until it is recorded it counts as complete.
// Movable; its const methods are thread-safe.
class Event final : public Fence {
 public:
  explicit Event(Timing timing = Timing::kOff) : timing_(timing) {}
  // Takes over an event that was recorded on `stream`'s device.
  Event(const Stream& stream, Timing timing,
        std::unique_ptr<BackendEvent> recorded)
      : timing_(timing), home_(stream), event_(std::move(recorded)) {}

  // The first call ties the event to that device. Where streams are emulated
  // on a queue, recording a timed event blocks until the queue is empty.
  absl::Status Record(const Stream& stream);

  absl::StatusOr<bool> Query() const override;
  absl::Status Synchronize() const override;

  // Blocks until both events are complete. Both must be timed, recorded, and
  // on one device.
  absl::StatusOr<absl::Duration> ElapsedSince(const Event& start) const;

  // Null until recorded.
  BackendEvent* backend_event() const { return event_.get(); }

 private:
  friend class Stream;

  absl::Status RecordFirst(const Stream& stream);

  Timing timing_;
  std::optional<Stream> home_;
  std::unique_ptr<BackendEvent> event_;
};

// Makes a stream and its device current on this thread until the guard is
// destroyed, which must happen on the same thread. Never blocks.
class [[nodiscard]] StreamGuard {
 public:
  static absl::StatusOr<StreamGuard> Create(const Stream& stream) {
    const Backend& backend = stream.backend();
    absl::StatusOr<int> device = backend.device->ExchangeDevice(stream.index_);
    if (!device.ok()) return std::move(device).status();
    absl::StatusOr<StreamId> previous =
        backend.stream->ExchangeStream(stream.index_, stream.id_);
    if (previous.ok())
      return StreamGuard(Stream(backend, stream.index_, *previous), *device);
    backend.device->RestoreDevice(*device);
    return std::move(previous).status();
  }

  StreamGuard(StreamGuard&& other) noexcept
      : previous_(other.previous_),
        previous_device_(other.previous_device_),
        active_(std::exchange(other.active_, false)) {}
  StreamGuard& operator=(StreamGuard&&) = delete;

  ~StreamGuard() {
    if (!active_) return;
    previous_.backend()
        .stream->ExchangeStream(previous_.index_, previous_.id_)
        .IgnoreError();
    previous_.backend().device->RestoreDevice(previous_device_);
  }

 private:
  StreamGuard(const Stream& previous, int previous_device)
      : previous_(previous), previous_device_(previous_device) {}

  Stream previous_;
  int previous_device_;
  bool active_ = true;
};

}  // namespace accel
