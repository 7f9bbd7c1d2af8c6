// The one place for what differs in source between LibTorch's releases.
#pragma once

#include "c10/core/impl/DeviceGuardImplInterface.h"

namespace accel::internal {

// 2.16 has a set of bits for an event's flag, and deprecates the older name.
template <typename Flag = c10::EventFlag>
constexpr Flag TimedEventFlag() {
  if constexpr (requires { Flag::TIMING; }) {
    return Flag::TIMING;
  } else {
    return Flag::BACKEND_DEFAULT;
  }
}

constexpr bool IsTimed(c10::EventFlag flag) {
  return (static_cast<int>(flag) & static_cast<int>(TimedEventFlag())) != 0;
}

}  // namespace accel::internal
