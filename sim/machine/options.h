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

  // Bytes a second.
  double device_bandwidth = 1e12;
  double peer_bandwidth = 100e9;
  double pinned_bandwidth = 25e9;
  double pageable_bandwidth = 10e9;
};

// Failures on cue. Counts start when the faults are set.
struct Faults {
  // Devices are counted, but none starts.
  bool fail_initialization = false;
  // This device allocation, counting from 1, runs out of memory. 0 is none.
  int64_t fail_allocation = 0;
  bool refuse_pinning = false;
  // Every use of this device fails once it has run `lose_after` operators.
  std::optional<Device> lose_device;
  int64_t lose_after = 0;
};

struct MachineOptions {
  // Each device's memory, in place of the figure in its profile.
  std::optional<int64_t> memory_bytes;
  CostModel costs;
  Faults faults;
  // Where to write a Chrome trace when the machine ends.
  std::string trace_file;
  // Vendors of your own, for the machine spec to name.
  std::vector<Profile> profiles;
};

// Virtual time since the machine started. Copies overlapped compute if
// `copying + computing` has grown by more than `elapsed`.
struct VirtualTimes {
  // Until the host and all queued work are done.
  absl::Duration elapsed;
  // Summed over streams. Copies within one device count as computing.
  absl::Duration copying;
  absl::Duration computing;
};

}  // namespace accel::sim
