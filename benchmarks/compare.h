// Times a piece of work beside its baseline.
#pragma once

#include <chrono>
#include <cstdint>

#include "absl/functional/function_ref.h"
#include "benchmark/benchmark.h"

namespace accel::benchmarks {

// Runs `work` `count` times, and returns the nanoseconds that each took.
template <typename Work>
double NanosecondsEach(int64_t count, Work&& work) {
  const auto start = std::chrono::steady_clock::now();
  for (int64_t i = 0; i < count; ++i) work();
  const std::chrono::duration<double, std::nano> elapsed =
      std::chrono::steady_clock::now() - start;
  return elapsed.count() / static_cast<double>(count);
}

// Takes the two measurements in turns, so that a change in the machine's speed
// affects both. Reports the median of each, and the median of their ratios.
void Compare(benchmark::State& state, absl::FunctionRef<double()> baseline,
             absl::FunctionRef<double()> ours);

// The same for two quick calls, in nanoseconds.
template <typename Baseline, typename Ours>
void CompareCalls(benchmark::State& state, Baseline baseline, Ours ours) {
  constexpr int kCalls = 2000;
  Compare(
      state, [&] { return NanosecondsEach(kCalls, baseline); },
      [&] { return NanosecondsEach(kCalls, ours); });
}

}  // namespace accel::benchmarks
