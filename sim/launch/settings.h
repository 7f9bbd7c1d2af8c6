#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

#include "accel/sim/machine/options.h"

namespace accel::internal {

// What `simulate` tells each process about the machine to start.
struct Settings {
  std::string spec;
  std::optional<int64_t> memory_bytes;
  sim::Faults faults;
  std::string trace_file;
  // The text of the file.
  std::string suppressions;
  bool values_off = false;
  // Whether to record the lines that allocated each device's peak.
  bool lists_peaks = false;

  sim::MachineOptions options() const {
    return {.memory_bytes = memory_bytes,
            .faults = faults,
            .trace_file = trace_file};
  }
};

// The text is JSON. It passes only between programs of the same build, so its
// format may change freely.
std::string EncodeSettings(const Settings& settings);
absl::StatusOr<Settings> DecodeSettings(std::string_view text);

}  // namespace accel::internal
