// How `simulate` and the processes that it starts talk to each other.
//
// Settings go down in one environment variable. Verdicts come back through a
// file in the run's temporary folder, which also holds links to the libraries.
#pragma once

namespace accel::internal {

inline constexpr char kSettingsVariable[] = "ACCEL_SIM_SETTINGS";

// The names in the run's folder.
inline constexpr char kPreloadLibrary[] = "libaccel_preload.so";
inline constexpr char kSimulatorLibrary[] = "libaccel_simulator.so";
inline constexpr char kVerdictFile[] = "verdicts";

// A process appends one of these bytes as soon as the thing happens, so that
// the verdict survives a crash.
enum class Verdict : char {
  kSimulated = 'S',
  kHazard = 'H',
  // The simulator itself failed.
  kFailure = 'F',
};

// env and timeout use 125 for their own failures, since programs seldom do.
inline constexpr int kRefusalStatus = 125;
inline constexpr int kHazardStatus = 66;

}  // namespace accel::internal
