// Launches. In an IdleRun, one is only checked.
#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "accel/sim/shims/cuda/capture.h"
#include "accel/sim/shims/cuda/device.h"
#include "accel/sim/shims/cuda/errors.h"
#include "accel/sim/shims/cuda/idle_run.h"
#include "accel/sim/shims/cuda/kernel_attributes.h"
#include "accel/sim/shims/cuda/kernel_run.h"
#include "accel/sim/shims/cuda/libraries.h"
#include "accel/sim/shims/cuda/machine_code.h"
#include "accel/sim/shims/cuda/stream.h"

namespace accel::sim::internal::cuda {

struct Dim3 {
  unsigned x, y, z;
};

// A CUlaunchAttribute.
struct LaunchAttribute {
  enum : int { kCooperative = 2, kClusterSize = 4 } name;
  alignas(8) Dim3 value;
  char rest_of_value[52];
};

// A cudaLaunchConfig_t.
struct LaunchConfiguration {
  Dim3 grid;
  Dim3 block;
  size_t shared_bytes;
  StreamHandle stream;
  const LaunchAttribute* attributes = nullptr;
  unsigned attribute_count = 0;
};

// A CUlaunchConfig.
struct DriversConfiguration {
  Dim3 grid;
  Dim3 block;
  unsigned shared_bytes;
  StreamHandle stream;
  const LaunchAttribute* attributes;
  unsigned attribute_count;
};

namespace {

constexpr LaunchAttribute kCooperates{LaunchAttribute::kCooperative, {1}};

// One launch's arguments may make another launch. A thread's destructors may
// launch too, so this has none.
struct PushedConfigurations {
  std::array<LaunchConfiguration, 8> all{};
  size_t count = 0;
};
constinit thread_local PushedConfigurations pushed;

uint64_t CountOf(Dim3 size) { return uint64_t{size.x} * size.y * size.z; }

bool IsValid(Dim3 grid, Dim3 block) {
  return CountOf(grid) > 0 && grid.x <= INT32_MAX && grid.y <= UINT16_MAX &&
         grid.z <= UINT16_MAX &&
         std::max(block.x, block.y) <= kMostThreadsInBlock && block.z <= 64 &&
         CountOf(block) > 0 && CountOf(block) <= kMostThreadsInBlock;
}

// Its loop would take real time.
bool IsTorchsSleep(std::string_view symbol) {
  return symbol.starts_with("_ZN2at4cuda") &&
         symbol.ends_with("11spin_kernelEl");
}

void Sleep(StreamRef stream, int64_t cycles) {
  const double cycles_per_nanosecond =
      stream.device->driver.gpu().clock_megahertz / 1e3;
  const Operation sleep{.name = "torch.cuda._sleep",
                        .kind = Operation::Kind::kSleep,
                        .duration = static_cast<int64_t>(
                            static_cast<double>(std::max<int64_t>(cycles, 0)) /
                            cycles_per_nanosecond)};
  RunOrAddNode(stream, sleep.name, {}, [sleep](StreamRef on) {
    TheMachine().streams().Submit(on, sleep);
  });
}

// `arguments` points at each, unless `extra` has them in one buffer.
std::vector<char> PackParameters(const ptx::Kernel& code, void** arguments,
                                 void** extra) {
  std::vector<char> packed(code.parameter_bytes());
  if (packed.empty()) return packed;
  Require((arguments == nullptr) != (extra == nullptr));
  if (arguments != nullptr) {
    for (const auto [offset, bytes] : code.parameters)
      std::memcpy(packed.data() + offset, *arguments++, bytes);
    return packed;
  }
  constexpr uintptr_t kBuffer = 1;
  const char* buffer = nullptr;
  size_t bytes = 0;
  for (; *extra != nullptr; extra += 2) {
    if (reinterpret_cast<uintptr_t>(extra[0]) == kBuffer) {
      buffer = static_cast<const char*>(extra[1]);
    } else {
      bytes = Out(static_cast<size_t*>(extra[1]));
    }
  }
  Require(bytes >= packed.size());
  std::memcpy(packed.data(), &Out(buffer), packed.size());
  return packed;
}

ptx::LaunchShape ShapeOf(const LoadedKernel& kernel,
                         const LaunchConfiguration& configuration) {
  const Dim3 grid = configuration.grid, block = configuration.block;
  const ptx::Function& function = kernel.function;
  const auto threads = static_cast<int64_t>(CountOf(block));
  Require(IsValid(grid, block) && threads <= function.most_threads &&
          (threads == function.most_threads || !function.needs_most_threads) &&
          std::cmp_less_equal(configuration.shared_bytes,
                              kernel.most_dynamic_shared_bytes.load()));
  ptx::LaunchShape shape{
      .grid = {grid.x, grid.y, grid.z},
      .block = {block.x, block.y, block.z},
      .dynamic_shared_bytes = static_cast<int64_t>(configuration.shared_bytes),
      .processors = kernel.module->device().driver.profile().processors};
  shape.most_resident_blocks =
      int64_t{BlocksPerProcessor(kernel, threads, shape.dynamic_shared_bytes)} *
      shape.processors;
  Require(shape.most_resident_blocks > 0, kOutOfResources);
  bool has_clusters = function.needs_clusters;
  for (const LaunchAttribute& attribute :
       std::span(configuration.attributes, configuration.attribute_count)) {
    has_clusters |= attribute.name == LaunchAttribute::kClusterSize &&
                    CountOf(attribute.value) > 1;
    shape.is_cooperative |= attribute.name == LaunchAttribute::kCooperative &&
                            attribute.value.x != 0;
  }
  Require(!shape.is_cooperative ||
              std::cmp_less_equal(CountOf(grid), shape.most_resident_blocks),
          kCooperativeLaunchTooLarge);
  if (has_clusters)
    Refuse("a cluster of blocks in the device kernel " + kernel.name);
  return shape;
}

void Launch(const void* handle, const LaunchConfiguration& configuration,
            void** arguments, void** extra = nullptr) {
  if (IdleRun* const run = IdleRun::Current()) {
    Require(IsValid(configuration.grid, configuration.block),
            kInvalidConfiguration);
    return run->NoteLaunch();
  }
  const StreamRef stream = StreamForWork(configuration.stream);
  if (IsTorchsSleep(SymbolOf(handle)))
    return Sleep(stream, *static_cast<int64_t*>(arguments[0]));
  // Its inputs may be unwritten.
  if (IsAttemptAbandoned()) return;
  std::shared_ptr<const LoadedKernel> kernel;
  try {
    kernel = KernelFor(handle, *stream.device);
  } catch (const Failure&) {
    // Some libraries, such as bitsandbytes, exit if a launch fails.
    if (IsAttemptAbandoned()) return;
    throw;
  }
  Require(stream.device == &kernel->module->device(), kInvalidHandle);
  LaunchKernel(kernel, ShapeOf(*kernel, configuration), stream,
               PackParameters(kernel->code, arguments, extra));
}

// The runtime launches only on the current device.
int LaunchByRuntime(const void* handle,
                    const LaunchConfiguration& configuration,
                    void** arguments) {
  return RuntimeCall([&] {
    Require(IsValid(configuration.grid, configuration.block),
            kInvalidConfiguration);
    if (IdleRun::Current() == nullptr) {
      SimDevice& current = StartCurrentDevice();
      Require(FindStream(configuration.stream, current).device == &current,
              kInvalidHandle);
    }
    Launch(handle, configuration, arguments);
  });
}

}  // namespace

extern "C" {

int cudaLaunchKernel(const void* kernel, Dim3 grid, Dim3 block,
                     void** arguments, size_t shared_bytes,
                     StreamHandle stream) {
  return LaunchByRuntime(kernel, {grid, block, shared_bytes, stream},
                         arguments);
}
int cudaLaunchKernel_ptsz(const void* kernel, Dim3 grid, Dim3 block,
                          void** arguments, size_t shared_bytes,
                          StreamHandle stream) {
  return cudaLaunchKernel(kernel, grid, block, arguments, shared_bytes,
                          OrThreadsOwn(stream));
}

int cudaLaunchKernelExC(const LaunchConfiguration* configuration,
                        const void* kernel, void** arguments) {
  return LaunchByRuntime(kernel, *configuration, arguments);
}

int cudaLaunchCooperativeKernel(const void* kernel, Dim3 grid, Dim3 block,
                                void** arguments, size_t shared_bytes,
                                StreamHandle stream) {
  return LaunchByRuntime(
      kernel, {grid, block, shared_bytes, stream, &kCooperates, 1}, arguments);
}

// NOLINTBEGIN(bugprone-reserved-identifier): nvcc's generated code calls these.
int __cudaPushCallConfiguration(Dim3 grid, Dim3 block, size_t shared_bytes,
                                StreamHandle stream) {
  if (pushed.count == pushed.all.size())
    return LastError() = kInvalidConfiguration;
  pushed.all[pushed.count++] = {grid, block, shared_bytes, stream};
  return kSuccess;
}

int __cudaPopCallConfiguration(Dim3* grid, Dim3* block, size_t* shared_bytes,
                               StreamHandle* stream) {
  if (pushed.count == 0) return LastError() = kInvalidConfiguration;
  const LaunchConfiguration& last = pushed.all[--pushed.count];
  *grid = last.grid;
  *block = last.block;
  *shared_bytes = last.shared_bytes;
  *stream = last.stream;
  return kSuccess;
}

int __cudaLaunchKernel(const void* kernel, Dim3 grid, Dim3 block,
                       void** arguments, size_t shared_bytes,
                       StreamHandle stream) {
  return cudaLaunchKernel(kernel, grid, block, arguments, shared_bytes, stream);
}
int __cudaLaunchKernel_ptsz(const void* kernel, Dim3 grid, Dim3 block,
                            void** arguments, size_t shared_bytes,
                            StreamHandle stream) {
  return cudaLaunchKernel_ptsz(kernel, grid, block, arguments, shared_bytes,
                               stream);
}
// NOLINTEND(bugprone-reserved-identifier)

int cuLaunchKernel(const void* kernel, unsigned grid_x, unsigned grid_y,
                   unsigned grid_z, unsigned x, unsigned y, unsigned z,
                   unsigned shared_bytes, StreamHandle stream, void** arguments,
                   void** extra) {
  return DriverCall([&] {
    Launch(kernel, {{grid_x, grid_y, grid_z}, {x, y, z}, shared_bytes, stream},
           arguments, extra);
  });
}

int cuLaunchCooperativeKernel(const void* kernel, unsigned grid_x,
                              unsigned grid_y, unsigned grid_z, unsigned x,
                              unsigned y, unsigned z, unsigned shared_bytes,
                              StreamHandle stream, void** arguments) {
  return DriverCall([&] {
    Launch(kernel,
           {{grid_x, grid_y, grid_z},
            {x, y, z},
            shared_bytes,
            stream,
            &kCooperates,
            1},
           arguments);
  });
}

int cuLaunchKernelEx(const DriversConfiguration* configuration,
                     const void* kernel, void** arguments, void** extra) {
  return DriverCall([&] {
    const auto& [grid, block, shared_bytes, stream, attributes, count] =
        Out(configuration);
    Launch(kernel, {grid, block, shared_bytes, stream, attributes, count},
           arguments, extra);
  });
}

}  // extern "C"

}  // namespace accel::sim::internal::cuda
