// What NVML's stand-ins share. Any thread may call them at any time, even when
// no machine is running. NVML sees every device, whatever the mask.
#pragma once

#include <cstdint>
#include <memory>

#include "accel/sim/machine/active_machine.h"

namespace accel::sim::internal::nvml {

enum Error : int {
  kSuccess = 0,
  kUninitialized = 1,
  kInvalidArgument = 2,
  kNotFound = 6,
  kInsufficientSize = 7,
  kDriverNotLoaded = 9,
  kUnknown = 999,
};

// A device's physical index plus one.
using Handle = intptr_t;

// Returns call(driver).
template <typename Call>
int WithDriver(Call call) noexcept {
  try {
    const std::shared_ptr<Machine> machine = HoldActiveMachine();
    Driver* const driver =
        machine != nullptr ? machine->driver(DeviceType::kCuda) : nullptr;
    return driver != nullptr ? call(*driver) : kUninitialized;
  } catch (...) {
    return kUnknown;
  }
}

// Returns call(driver, physical_index), if `out` is not null.
template <typename Call>
int WithDevice(Handle handle, const void* out, Call call) noexcept {
  return WithDriver([&](Driver& driver) {
    if (out == nullptr || handle < 1 || handle > driver.physical_count())
      return kInvalidArgument;
    return call(driver, static_cast<int>(handle) - 1);
  });
}

}  // namespace accel::sim::internal::nvml
