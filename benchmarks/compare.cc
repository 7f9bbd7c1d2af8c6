#include "accel/benchmarks/compare.h"

#include <algorithm>
#include <vector>

namespace accel::benchmarks {
namespace {

double Median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

}  // namespace

void Compare(benchmark::State& state, absl::FunctionRef<double()> baseline,
             absl::FunctionRef<double()> ours) {
  // To warm up.
  baseline();
  ours();
  std::vector<double> before;
  std::vector<double> after;
  std::vector<double> ratios;
  for ([[maybe_unused]] auto round : state) {
    before.push_back(baseline());
    after.push_back(ours());
    ratios.push_back(after.back() / before.back());
  }
  state.counters["baseline"] = Median(before);
  state.counters["ours"] = Median(after);
  state.counters["ratio"] = Median(ratios);
}

}  // namespace accel::benchmarks
