// The working defaults behind the mocks.
#pragma once

#include <memory>

#include "accel/device/device_backend.h"
#include "accel/device/environment.h"
#include "accel/memory/memory_backend.h"

namespace accel::internal {

std::shared_ptr<DeviceBackend> MakeFakeDevice(DeviceType type,
                                              int physical_count,
                                              const Environment& environment);
std::shared_ptr<MemoryBackend> MakeFakeMemory();

}  // namespace accel::internal
