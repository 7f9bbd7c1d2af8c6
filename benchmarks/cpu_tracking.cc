// Making and freeing a CPU tensor with tracking on and off, in nanoseconds.
#include <limits>
#include <thread>
#include <vector>

#include "ATen/ops/empty.h"
#include "absl/log/absl_check.h"
#include "c10/core/CPUAllocator.h"

#include "accel/benchmarks/compare.h"
#include "accel/device/accel.h"

namespace accel::benchmarks {
namespace {

struct Allocators {
  c10::Allocator* plain;
  c10::Allocator* tracking;
};

const Allocators& StartTrackingOnce() {
  static const Allocators allocators = [] {
    c10::Allocator* plain = c10::GetCPUAllocator();
    ABSL_CHECK_OK(GetMemoryStats(Device()));
    ABSL_CHECK(c10::GetCPUAllocator() != plain);
    return Allocators{plain, c10::GetCPUAllocator()};
  }();
  return allocators;
}

// Each thread keeps `live` results, and replaces the oldest each time.
template <typename Allocate>
void CompareAllocators(benchmark::State& state, Allocate allocate) {
  const Allocators& allocators = StartTrackingOnce();
  constexpr int kCalls = 50'000;
  const auto work = [&, live = state.range(1)] {
    std::vector<decltype(allocate())> kept(live);
    for (int i = 0; i < kCalls; ++i) {
      kept[i % live] = decltype(allocate())();
      kept[i % live] = allocate();
    }
  };
  const auto time = [&](c10::Allocator* allocator) {
    c10::SetCPUAllocator(allocator, std::numeric_limits<uint8_t>::max());
    return NanosecondsEach(1,
                           [&] {
                             std::vector<std::jthread> threads(state.range(0));
                             for (std::jthread& thread : threads)
                               thread = std::jthread(work);
                           }) /
           kCalls;
  };
  Compare(
      state, [&] { return time(allocators.plain); },
      [&] { return time(allocators.tracking); });
}

void CpuTensor(benchmark::State& state) {
  CompareAllocators(state, [] { return at::empty({64}); });
}

// The allocator alone, with no tensor around it.
void CpuAllocator(benchmark::State& state) {
  CompareAllocators(state,
                    [] { return c10::GetCPUAllocator()->allocate(256); });
}

void ThreadsAndLiveTensors(benchmark::Benchmark* family) {
  family->ArgNames({"threads", "live"})
      ->ArgsProduct({{1, 2}, {1, 100}})
      ->Iterations(41)
      ->Unit(benchmark::kMillisecond);
}

BENCHMARK(CpuTensor)->Apply(ThreadsAndLiveTensors);
BENCHMARK(CpuAllocator)->Apply(ThreadsAndLiveTensors);

}  // namespace
}  // namespace accel::benchmarks
