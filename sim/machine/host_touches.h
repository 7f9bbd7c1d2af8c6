#pragma once

#include "accel/sim/host/host_touch.h"
#include "accel/sim/host/page_faults.h"
#include "accel/sim/machine/machine_state.h"

namespace accel::sim::internal {

// Judges the host's faults: on memory that a copy has in flight, and on device
// memory. Thread-safe.
class HostTouches final : public PageFaultDelegate {
 public:
  explicit HostTouches(MachineState& state) : state_(state) {}

 private:
  TouchVerdict Judge(const HostTouch& touch) override;
  void ClosePage(const void* address) override;
  TouchVerdict Report(const HostTouch& touch) override;

  TouchVerdict ReportOnHost(const HostTouch& touch, const Stack* stack);
  void ReportOnDevice(const HostTouch& touch, const Stack* stack);

  MachineState& state_;
};

}  // namespace accel::sim::internal
