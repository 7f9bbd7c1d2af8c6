// What the kernels need from the layer that connects LibTorch to the machine.
// Everything here reports a failure by throwing c10::Error, as a vendor would.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>

#include "absl/status/statusor.h"
#include "c10/core/Allocator.h"
#include "c10/core/Device.h"
#include "c10/core/Stream.h"

#include "accel/sim/check/access.h"
#include "accel/sim/machine/driver.h"

namespace at {
struct Generator;
}

namespace accel::sim::internal {

// Where some device memory is, as the checker knows it.
struct DeviceAddress {
  int64_t address;
  Allocation allocation;
  Device device;
};

class FrontEnd {
 public:
  virtual ~FrontEnd() = default;

  // Starts the device, and returns the calling thread's current stream on it.
  // With no index, it takes the thread's current device.
  virtual StreamRef CurrentStreamOn(c10::Device device) = 0;

  // Both allocate on the device's current stream, and throw
  // c10::OutOfMemoryError. Adopt makes device memory of the host memory that a
  // CPU kernel wrote its result to. If it throws, `memory` is as it was.
  virtual c10::DataPtr Allocate(SimDevice& device, size_t bytes) = 0;
  virtual c10::DataPtr Adopt(SimDevice& device, c10::DataPtr& memory,
                             size_t bytes) = 0;

  // Throws if the memory is freed, or is not a running device's.
  virtual DeviceAddress Locate(const c10::DataPtr& memory) = 0;
  virtual void RecordStream(const c10::DataPtr& memory, c10::Stream stream) = 0;

  // False for pinned memory that is reached through from_blob.
  virtual bool OwnsPinnedMemory(const c10::DataPtr& memory) = 0;

  // The CPU generator behind `given`, or behind the device's default one.
  virtual at::Generator HostGenerator(const std::optional<at::Generator>& given,
                                      c10::Device device) = 0;
};

// Set it before any kernel is registered. It must live as long as the process.
void SetFrontEnd(FrontEnd& front_end);
FrontEnd& GetFrontEnd();

c10::Device TorchDevice(const SimDevice& device);

// ResourceExhausted becomes c10::OutOfMemoryError.
void ThrowIfError(const absl::Status& status);

template <typename T>
T ValueOrThrow(absl::StatusOr<T> result) {
  if (!result.ok()) ThrowIfError(result.status());
  return *std::move(result);
}

}  // namespace accel::sim::internal
