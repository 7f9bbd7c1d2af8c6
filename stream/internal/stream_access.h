#pragma once

#include <memory>
#include <utility>

#include "accel/stream/stream.h"

namespace accel::internal {

// What lies behind streams and events, for accel's own use.
struct StreamAccess {
  static Stream Make(const Backend& backend, int index, StreamId id) {
    return Stream(backend, index, id);
  }

  static const Backend& BackendOf(const Stream& stream) {
    return *stream.backend_;
  }

  // Takes over an event that was recorded on `stream`'s device.
  static Event Adopt(const Stream& stream, Timing timing,
                     std::unique_ptr<BackendEvent> recorded) {
    Event event(timing);
    event.home_ = stream;
    event.event_ = std::move(recorded);
    return event;
  }

  // Null until recorded.
  static const BackendEvent* BackendEventOf(const Event& event) {
    return event.event_.get();
  }
};

}  // namespace accel::internal
