// The settings of a simulated machine.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/time/time.h"

#include "accel/device/device.h"
#include "accel/sim/vendors/profile.h"

namespace accel::sim {

// What work costs in virtual time. This is a model: it shows what can overlap,
// and predicts no hardware.
struct CostModel {
  // The host's time to queue an operator, or to ask whether work is done.
  absl::Duration host_call = absl::Microseconds(1);
  // An operator takes this, plus its operands' bytes at the device's bandwidth.
  absl::Duration per_operator = absl::Microseconds(10);
  // The whole cost of an operator, by a name such as "aten::addmm". It replaces
  // that sum.
  std::map<std::string, absl::Duration, std::less<>> operators;

  // Bytes a second within a device. Each bandwidth must be 1000 or more.
  double device_bandwidth = 1e12;
  // Bytes a second between two devices.
  double peer_bandwidth = 100e9;
  // Bytes a second to or from pinned host memory.
  double pinned_bandwidth = 25e9;
  // Bytes a second to or from pageable host memory.
  double pageable_bandwidth = 10e9;
};

// Failures on cue. Counts start when the faults are set.
struct Faults {
  // Devices are counted, but none starts.
  bool fail_initialization = false;
  // This device allocation, counting from 1, runs out of memory. 0 is none.
  int64_t fail_allocation = 0;
  // Every attempt to pin host memory runs out of memory.
  bool refuse_pinning = false;
  // Every use of this device fails once it has run `lose_after` operators.
  std::optional<Device> lose_device;
  // How many operators `lose_device` still runs. With 0 it is lost at once.
  int64_t lose_after = 0;
};

// What a machine spec does not say.
struct MachineOptions {
  // Each device's memory, in place of the figure in its profile.
  std::optional<int64_t> memory_bytes;
  // What its work costs in virtual time.
  CostModel costs;
  // The faults in force from the start; see ScopedMachine::SetFaults.
  Faults faults;
  // Where to write a Chrome trace, as the machine runs.
  std::string trace_file;
  // Vendors of your own, for the machine spec to name.
  std::vector<Profile> profiles;
};

// Virtual time since the machine started, for one stream or summed over all.
struct VirtualTimes {
  // Until the queued work is done and, for the whole machine, the host is too.
  absl::Duration elapsed;
  // Spent on copies to or from the host or another device.
  absl::Duration copying;
  // Spent on operators, and on copies within one device.
  absl::Duration computing;
  // The part of `copying` during which the same device was computing.
  absl::Duration overlapped;
};

}  // namespace accel::sim
