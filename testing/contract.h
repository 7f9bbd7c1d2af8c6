// What every back end owes, as checks. The tests run them on the CPU and on
// each simulated vendor, and `probe --check` runs them on real hardware.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "accel/backends/default_registry.h"
#include "accel/device/device.h"

namespace accel {

struct CheckResult {
  enum class Outcome { kPassed, kFailed, kSkipped };

  Outcome outcome = Outcome::kFailed;
  // Why it failed or was skipped.
  std::string reason;
};

// Such as "stream.wait_orders_work". Later releases may add more.
std::vector<std::string_view> ContractCheckNames();

// Blocks. It uses up to about 100 MiB of the device, reseeds the generators and
// resets the peaks, and needs the device to itself. An unknown name fails.
CheckResult RunContractCheck(std::string_view name, Device device,
                             const Registry& registry = DefaultRegistry());

}  // namespace accel
