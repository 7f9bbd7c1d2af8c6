// Device code cannot run here. These keep track of its names, so that a launch
// fails with the kernel's. The one kernel that runs is torch.cuda._sleep's.
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <ranges>
#include <string>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"

#include "accel/base/guarded.h"
#include "accel/sim/report/symbolize.h"
#include "accel/sim/shims/cuda/capture.h"
#include "accel/sim/shims/cuda/device.h"
#include "accel/sim/shims/cuda/errors.h"
#include "accel/sim/shims/cuda/properties.h"
#include "accel/sim/shims/cuda/stream.h"

namespace accel::sim::internal::cuda {

struct Dim3 {
  unsigned x, y, z;
};

// What is between a launch's angle brackets. cudaLaunchConfig_t starts so too.
struct LaunchConfiguration {
  Dim3 grid;
  Dim3 block;
  size_t shared_bytes;
  StreamHandle stream;
};

namespace {

constexpr double kCyclesPerNanosecond = kClockKilohertz / 1e6;

struct KernelName {
  const void* host_function;
  const char* mangled;
};
using KernelNames = accel::internal::LockedGlobal<std::deque<KernelName>>;

constinit thread_local LaunchConfiguration pushed_configuration{};

std::string NameOf(const void* function) {
  const KernelNames names;
  // The newest comes first, since an unloaded library's addresses may recur.
  const auto newest_first = std::views::reverse(*names);
  const auto found =
      std::ranges::find(newest_first, function, &KernelName::host_function);
  if (found == newest_first.end()) return "of unknown name";
  return Demangle(found->mangled);
}

[[noreturn]] void RefuseKernel(const std::string& name) {
  Refuse(absl::StrCat("the device kernel ", name));
}

int RefuseFunction(const void* function) {
  return RuntimeCall([&] { RefuseKernel(NameOf(function)); });
}

int Launch(const void* function, void** arguments, StreamHandle handle) {
  return RuntimeCall([&] {
    const std::string name = NameOf(function);
    if (!absl::StartsWith(name, "at::cuda::") ||
        !absl::EndsWith(name, "::spin_kernel(long)"))
      RefuseKernel(name);
    const StreamRef stream = StreamForWork(handle);
    const int64_t cycles =
        std::max<int64_t>(*static_cast<int64_t*>(arguments[0]), 0);
    const Operation sleep{
        .name = "torch.cuda._sleep",
        .kind = Operation::Kind::kSleep,
        .duration = static_cast<int64_t>(static_cast<double>(cycles) /
                                         kCyclesPerNanosecond)};
    RunOrAddNode(stream, sleep.name, {}, [sleep](StreamRef on) {
      TheMachine().streams().Submit(on, sleep);
    });
  });
}

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier): nvcc's generated code calls these.
extern "C" {

// A library registers its device code when it is loaded.
void* __cudaRegisterFatBinary(void* code) { return code; }
void __cudaRegisterFatBinaryEnd() {}
void __cudaUnregisterFatBinary() {}
void __cudaRegisterVar() {}
void __cudaRegisterHostVar() {}
void __cudaRegisterUnifiedTable() {}
void __cudaRegisterFunction(void* /*code*/, const void* host_function,
                            const char* /*device_function*/, const char* name) {
  KernelNames()->push_back({host_function, name});
}

int __cudaPushCallConfiguration(Dim3 grid, Dim3 block, size_t shared_bytes,
                                StreamHandle stream) {
  pushed_configuration = {grid, block, shared_bytes, stream};
  return kSuccess;
}

int __cudaPopCallConfiguration(Dim3* grid, Dim3* block, size_t* shared_bytes,
                               StreamHandle* stream) {
  *grid = pushed_configuration.grid;
  *block = pushed_configuration.block;
  *shared_bytes = pushed_configuration.shared_bytes;
  *stream = pushed_configuration.stream;
  return kSuccess;
}

int __cudaGetKernel(const void** kernel, const void* function) {
  *kernel = function;
  return kSuccess;
}

int __cudaLaunchKernel(const void* kernel, Dim3 /*grid*/, Dim3 /*block*/,
                       void** arguments, size_t /*shared_bytes*/,
                       StreamHandle stream) {
  return Launch(kernel, arguments, stream);
}
int __cudaLaunchKernel_ptsz(const void* kernel) {
  return RefuseFunction(kernel);
}
// NOLINTEND(bugprone-reserved-identifier)

int cudaLaunchKernel(const void* function, Dim3 /*grid*/, Dim3 /*block*/,
                     void** arguments, size_t /*shared_bytes*/,
                     StreamHandle stream) {
  return Launch(function, arguments, stream);
}

int cudaLaunchKernelExC(const LaunchConfiguration* configuration,
                        const void* function, void** arguments) {
  return Launch(function, arguments, configuration->stream);
}

// A launch often begins with one of these, and so they name the kernel too.
int cudaLaunchCooperativeKernel(const void* function) {
  return RefuseFunction(function);
}
int cudaFuncSetAttribute(const void* function) {
  return RefuseFunction(function);
}
int cudaFuncGetAttributes(void* /*attributes*/, const void* function) {
  return RefuseFunction(function);
}
int cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* /*blocks*/,
                                                  const void* function) {
  return RefuseFunction(function);
}
int cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(
    int* /*blocks*/, const void* function) {
  return RefuseFunction(function);
}

// Triton and NVRTC load a module, and only then name the kernel in it.
int cuModuleLoadData(const void** module, const void* code) {
  return DriverCall([&] { Out(module) = code; });
}
int cuModuleLoadDataEx(const void** module, const void* code) {
  return cuModuleLoadData(module, code);
}
int cuModuleGetFunction(void** /*function*/, const void* /*module*/,
                        const char* name) {
  return DriverCall([&] { RefuseKernel(&Out(name)); });
}

}  // extern "C"

}  // namespace accel::sim::internal::cuda
