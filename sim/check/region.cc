#include "accel/sim/check/region.h"

#include <algorithm>
#include <functional>

namespace accel::sim::internal {
namespace {

struct View {
  int64_t begin;
  int64_t run;
  absl::Span<const Region::Step> steps;

  int64_t extent() const {
    int64_t extent = run;
    for (const Region::Step& step : steps)
      extent += (step.count - 1) * step.stride;
    return extent;
  }
};

// Splits the coarser region into rows, and tries those within the other's
// bounds.
bool OverlapViews(View a, View b) {
  const int64_t b_end = b.begin + b.extent();
  if (a.begin >= b_end || b.begin >= a.begin + a.extent()) return false;
  if (a.steps.empty() && b.steps.empty()) return true;
  if (a.steps.empty() ||
      (!b.steps.empty() && b.steps[0].stride > a.steps[0].stride))
    return OverlapViews(b, a);
  const Region::Step outer = a.steps[0];
  View row{a.begin, a.run, a.steps.subspan(1)};
  for (int64_t i = std::max<int64_t>(
           0, (b.begin - a.begin - row.extent()) / outer.stride);
       i < outer.count; ++i) {
    row.begin = a.begin + i * outer.stride;
    if (row.begin >= b_end) break;
    if (OverlapViews(row, b)) return true;
  }
  return false;
}

}  // namespace

Region Region::Strided(int64_t begin, int64_t element_bytes,
                       absl::Span<const int64_t> sizes,
                       absl::Span<const int64_t> strides) {
  absl::InlinedVector<Step, 8> steps;
  for (size_t i = 0; i < sizes.size(); ++i) {
    if (sizes[i] > 1 && strides[i] > 0)
      steps.push_back({sizes[i], strides[i] * element_bytes});
  }
  std::ranges::sort(steps, std::greater(), &Step::stride);
  int64_t run = element_bytes;
  for (; !steps.empty() && steps.back().stride <= run; steps.pop_back())
    run += (steps.back().count - 1) * steps.back().stride;
  return {begin, run, {steps.begin(), steps.end()}};
}

bool Overlap(const Region& a, const Region& b) {
  return OverlapViews({a.begin, a.run, a.steps}, {b.begin, b.run, b.steps});
}

}  // namespace accel::sim::internal
