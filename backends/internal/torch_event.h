#pragma once

#include <utility>

#include "c10/core/Event.h"
#include "c10/core/Stream.h"

#include "accel/device/torch/errors.h"
#include "accel/device/torch/internal/versions.h"
#include "accel/stream/stream_backend.h"

namespace accel::internal {

inline c10::Stream TorchStream(c10::Device device, StreamId id) {
  return c10::Stream(c10::Stream::UNSAFE, device, id);
}

class TorchEvent final : public BackendEvent {
 public:
  TorchEvent(c10::Device device, c10::Event event)
      : device_(device), event_(std::move(event)) {}

  // LibTorch's default flag is the one that turns timing off.
  TorchEvent(c10::Device device, Timing timing)
      : TorchEvent(device, c10::Event(device.type(),
                                      timing == Timing::kOn
                                          ? TimedEventFlag()
                                          : c10::EventFlag::PYTORCH_DEFAULT)) {}

  absl::Status Record(StreamId stream) override {
    return CatchTorchErrors(
        [&] { event_.record(TorchStream(device_, stream)); });
  }

  absl::StatusOr<bool> Query() const override {
    return CatchTorchErrors([&] { return event_.query(); });
  }

  absl::Status Synchronize() const override {
    return CatchTorchErrors([&] { event_.synchronize(); });
  }

  absl::StatusOr<absl::Duration> ElapsedSince(
      const BackendEvent& start) const override {
    return CatchTorchErrors([&] {
      return absl::Milliseconds(
          static_cast<const TorchEvent&>(start).event_.elapsedTime(event_));
    });
  }

  const c10::Event& event() const { return event_; }

 private:
  c10::Device device_;
  c10::Event event_;
};

}  // namespace accel::internal
