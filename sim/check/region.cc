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
  // With like strides, two rows meet or not by how many rows apart they are. So
  // one row of `b` is enough, against `a` grown by the rows that it stands for.
  if (!b.steps.empty() && b.steps[0].stride == outer.stride) {
    const int64_t more = b.steps[0].count - 1;
    absl::InlinedVector<Region::Step, 8> grown(a.steps.begin(), a.steps.end());
    grown[0].count += more;
    return OverlapViews({a.begin - more * outer.stride, a.run, grown},
                        {b.begin, b.run, b.steps.subspan(1)});
  }
  for (int64_t i = std::max<int64_t>(
           0, (b.begin - a.begin - row.extent()) / outer.stride);
       i < outer.count; ++i) {
    row.begin = a.begin + i * outer.stride;
    if (row.begin >= b_end) break;
    if (OverlapViews(row, b)) return true;
  }
  return false;
}

bool OverlapsPiece(const Region& region, View piece) {
  View own{region.begin, region.run, region.steps};
  if (!region.offsets) return OverlapViews(own, piece);
  const std::vector<int64_t>& offsets = region.offsets->sorted();
  const int64_t last = piece.begin + piece.extent() - region.begin;
  for (auto offset = std::ranges::upper_bound(
           offsets, piece.begin - region.begin - own.extent());
       offset != offsets.end() && *offset < last; ++offset) {
    own.begin = region.begin + *offset;
    if (OverlapViews(own, piece)) return true;
  }
  return false;
}

void ForEachRunAlong(absl::Span<const Region::Step> steps, int64_t begin,
                     absl::FunctionRef<void(int64_t)> visit) {
  if (steps.empty()) return visit(begin);
  for (int64_t i = 0; i < steps[0].count; ++i)
    ForEachRunAlong(steps.subspan(1), begin + i * steps[0].stride, visit);
}

}  // namespace

Offsets::Offsets(std::vector<int64_t> offsets)
    : offsets_(std::move(offsets)),
      count_(std::ssize(offsets_)),
      greatest_(std::ranges::max(offsets_)) {}

const std::vector<int64_t>& Offsets::sorted() const {
  if (!std::exchange(is_sorted_, true)) {
    std::ranges::sort(offsets_);
    offsets_.erase(std::ranges::unique(offsets_).begin(), offsets_.end());
  }
  return offsets_;
}

Region Region::Indexed(Region piece, std::vector<int64_t> offsets) {
  const auto [least, greatest] = std::ranges::minmax(offsets);
  piece.begin += least;
  if (least == greatest) return piece;
  for (int64_t& offset : offsets) offset -= least;
  piece.offsets = std::make_shared<Offsets>(std::move(offsets));
  return piece;
}

void Region::ForEachPiece(absl::FunctionRef<void(const Region&)> visit) const {
  if (!offsets) return visit(*this);
  Region piece{begin, run, steps};
  for (const int64_t offset : offsets->sorted()) {
    piece.begin = begin + offset;
    visit(piece);
  }
}

void Region::ForEachRun(absl::FunctionRef<void(int64_t)> visit) const {
  ForEachPiece([&](const Region& piece) {
    ForEachRunAlong(piece.steps, piece.begin, visit);
  });
}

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
  if (!b.offsets) return OverlapsPiece(a, {b.begin, b.run, b.steps});
  if (!a.offsets || a.offsets->count() < b.offsets->count())
    return Overlap(b, a);
  return std::ranges::any_of(b.offsets->sorted(), [&](int64_t offset) {
    return OverlapsPiece(a, {b.begin + offset, b.run, b.steps});
  });
}

}  // namespace accel::sim::internal
