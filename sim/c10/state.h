// The machine that LibTorch is running on, and each thread's place in it.
// Functions here throw c10::Error, as a vendor's would.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "c10/core/Device.h"
#include "c10/core/Stream.h"

#include "accel/sim/machine/machine.h"

namespace accel::sim::internal {

// Null ends the simulation. No other thread may be using a simulated device.
void SetActiveMachine(std::shared_ptr<Machine> machine);
// Null when there is none.
const std::shared_ptr<Machine>& ActiveMachine();
// For threads that use only the CPU, and so may run while a machine ends.
bool IsSimulating();
std::shared_ptr<Machine> HoldActiveMachine();

// Null when the machine has no devices of that type.
Driver* FindDriver(c10::DeviceType type);
Driver& GetDriver(c10::DeviceType type);

// With no index, the thread's current device. UseDevice also starts it.
SimDevice& GetDevice(c10::Device device);
SimDevice& UseDevice(c10::Device device);
StreamRef UseStream(c10::Stream stream);

int& CurrentIndex(c10::DeviceType type);
int64_t CurrentStreamId(const SimDevice& device);
void SetCurrentStreamId(const SimDevice& device, int64_t id);
inline StreamRef CurrentStream(SimDevice& device) {
  return {&device, CurrentStreamId(device)};
}

// Blocks the host for the stream's work.
void WaitFor(StreamRef stream);

c10::Device TorchDevice(const SimDevice& device);

// ResourceExhausted becomes c10::OutOfMemoryError.
void ThrowIfError(const absl::Status& status);

template <typename T>
T ValueOrThrow(absl::StatusOr<T> result) {
  if (!result.ok()) ThrowIfError(result.status());
  return *std::move(result);
}

}  // namespace accel::sim::internal
