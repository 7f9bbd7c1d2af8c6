// LibTorch's own stream calls, in brief.
#pragma once

#include "c10/core/Event.h"
#include "c10/core/StreamGuard.h"

namespace gallery {

inline c10::Stream NewStream(c10::Device device = c10::kCUDA) {
  return c10::impl::VirtualGuardImpl(device.type()).getNewStream(device);
}
inline c10::Stream CurrentStream(c10::Device device = c10::kCUDA) {
  return c10::impl::VirtualGuardImpl(device.type()).getStream(device);
}

inline void Wait(c10::Stream waiter, c10::Stream other) {
  c10::Event event(other.device_type());
  event.record(other);
  event.block(waiter);
}

template <typename Work>
auto On(c10::Stream stream, const Work& work) {
  const c10::StreamGuard guard(stream);
  return work();
}

}  // namespace gallery
