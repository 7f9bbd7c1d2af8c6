#pragma once

#include <atomic>
#include <optional>

#include "accel/device/device.h"
#include "accel/sim/check/access.h"
#include "accel/sim/host/host_touch.h"
#include "accel/sim/host/page_faults.h"
#include "accel/sim/host/pages.h"
#include "accel/sim/machine/machine_state.h"

namespace accel::sim::internal {

// One allocation of device memory.
struct DeviceBuffer {
  AddressRange range;
  Allocation allocation;
  Device device;
  // The host may use managed memory, once the device is done with it.
  bool is_managed = false;
};

// It is called in a signal handler, but not under the machine's lock.
using DeviceBufferFinder = std::optional<DeviceBuffer> (*)(const void* address);

// Judges the host's faults: on memory that a copy has in flight, and on device
// memory. Thread-safe.
class HostTouches final : public PageFaultDelegate {
 public:
  explicit HostTouches(MachineState& state) : state_(state) {}

  // The front end calls this before it allocates any device memory.
  void SetBufferFinder(DeviceBufferFinder finder) { find_buffer_ = finder; }

 private:
  TouchVerdict Judge(const HostTouch& touch) override;
  void ClosePage(const void* address) override;
  TouchVerdict Report(const HostTouch& touch) override;

  TouchVerdict ReportOnHost(const HostTouch& touch, const Stack* stack);
  void ReportOnDevice(const HostTouch& touch, const Stack* stack);

  MachineState& state_;
  std::atomic<DeviceBufferFinder> find_buffer_ = nullptr;
};

}  // namespace accel::sim::internal
