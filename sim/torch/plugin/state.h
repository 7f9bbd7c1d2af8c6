// The running machine's drivers by LibTorch's device types, and each thread's
// current devices and streams. Functions here throw c10::Error, as a vendor's
// would.
#pragma once

#include <cstdint>
#include <memory>

#include "c10/core/Device.h"
#include "c10/core/Stream.h"

#include "accel/sim/machine/machine.h"

namespace accel::sim::internal {

// Makes `machine` the active one, or with null ends the simulation. No other
// thread may be using a simulated device.
void Activate(std::shared_ptr<Machine> machine);

// For a question that any thread may ask, such as how many devices there are.
// The result stays valid if the machine ends. It is null when the machine has
// no such vendor.
std::shared_ptr<Driver> HoldDriver(c10::DeviceType type);
// The same, but it throws instead of returning null.
std::shared_ptr<Driver> RequireDriver(c10::DeviceType type);
int CountDevices(c10::DeviceType type);
bool HasDriver(c10::DeviceType type);
// With no index, this is the thread's current device.
SimDevice& DeviceOf(Driver& driver, c10::Device device);

// The rest is only for a thread that is using a simulated device.
Driver& GetDriver(c10::DeviceType type);

// UseDevice also starts the device.
SimDevice& GetDevice(c10::Device device);
SimDevice& UseDevice(c10::Device device);
StreamRef UseStream(c10::Stream stream);

int& CurrentIndex(c10::DeviceType type);
int64_t CurrentStreamId(const SimDevice& device);
void SetCurrentStreamId(const SimDevice& device, int64_t id);
inline StreamRef CurrentStream(SimDevice& device) {
  return {&device, CurrentStreamId(device)};
}

// What the vendor's own library would call the stream. The id is in its low
// bits, and the device's index, plus one, is above them.
inline constexpr int kStreamIdBits = 16;
inline uintptr_t NativeHandleOf(c10::Stream stream) {
  return (stream.device_index() + 1) << kStreamIdBits | stream.id();
}

}  // namespace accel::sim::internal
