// How `simulate` and the processes that it starts talk to each other.
//
// Settings go down in an environment variable. Results come back through the
// run's file, which is in memory and has no name, so nothing is left behind.
#pragma once

namespace accel::internal {

inline constexpr char kSettingsVariable[] = "ACCEL_SIM_SETTINGS";
// A path to the run's file, through simulate's own descriptor.
inline constexpr char kRunFileVariable[] = "ACCEL_SIM_RUN_FILE";
inline constexpr char kRunFileName[] = "accel-run";

// While it names a file, hazards are appended there and to no verdict. The
// pytest plug-in sets it, and gives its own verdict on each test.
inline constexpr char kHazardFileVariable[] = "ACCEL_SIM_HAZARD_FILE";

// The names beside `simulate`. These three are preloaded. The last two are
// empty and lead to the first, so that no program finds NVIDIA's driver.
inline constexpr const char* kPreloadedLibraries[] = {
    "libaccel_preload.so", "libcuda.so.1", "libnvidia-ml.so.1"};
// The machine with CUDA's stand-ins.
inline constexpr char kCudaLibrary[] = "libaccel_cuda.so";
// The front ends. Each is built for one release of LibTorch.
inline constexpr char kSimulatorLibrary[] = "libaccel_simulator.so";
inline constexpr char kC10CudaLibrary[] = "libaccel_c10_cuda.so";
// It goes on PYTHONPATH.
inline constexpr char kPythonFolder[] = "python";
// Within that. It has a folder for each vendor that is a Python package.
inline constexpr char kPlugInsFolder[] = "plug_ins";

// The run's file starts with a byte for each. A process sets it as soon as the
// thing happens, so that the verdict survives a crash.
enum class Verdict {
  // A process has made a machine, and then one has started a device on it.
  kLoaded,
  kSimulated,
  kHazard,
  // The process goes on with no simulated device, as a launcher can.
  kUnserved,
  // The simulator itself failed.
  kFailure,
};

// env and timeout use 125 for their own failures, since programs seldom do.
inline constexpr int kRefusalStatus = 125;
inline constexpr int kHazardStatus = 66;

// The preloaded library has this. It gives the run that verdict, and makes the
// calling process exit with kHazardStatus.
extern "C" __attribute__((weak)) void accel_note_hazard();

}  // namespace accel::internal
