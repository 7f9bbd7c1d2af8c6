#include "accel/memory/tracker.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/cleanup/cleanup.h"

#include "accel/device/internal/status_macros.h"
#include "accel/memory/internal/sampler.h"

namespace accel {
namespace {

using internal::Peaks;

void Raise(Peaks& peaks, const MemoryCounters& seen) {
  peaks.allocated =
      std::max(peaks.allocated,
               seen.peak_allocated.value_or(seen.allocated.value_or(0)));
  peaks.reserved = std::max(
      peaks.reserved, seen.peak_reserved.value_or(seen.reserved.value_or(0)));
}

MemoryFigure PeakFigure(int64_t peak, std::optional<int64_t> current,
                        bool native) {
  if (!current) return {};
  return {peak, native ? Accuracy::kExact : Accuracy::kSampled};
}

}  // namespace

MemoryTracker::MemoryTracker(MemoryBackend& backend, int index,
                             absl::Duration sample_interval)
    : backend_(backend), index_(index), sample_interval_(sample_interval) {}

MemoryTracker::~MemoryTracker() = default;

absl::StatusOr<MemoryStats> MemoryTracker::Read() {
  const absl::Cleanup sample = [this] { SampleIfNeeded(); };
  return ReadWith(overall_);
}

absl::Status MemoryTracker::ResetPeaks() {
  const absl::Cleanup sample = [this] { SampleIfNeeded(); };
  const std::lock_guard lock(mutex_);
  ACCEL_ASSIGN_OR_RETURN(overall_, StartAfresh());
  return absl::OkStatus();
}

absl::StatusOr<MemoryScope> MemoryTracker::OpenScope() {
  const absl::Cleanup sample = [this] { SampleIfNeeded(); };
  const std::lock_guard lock(mutex_);
  ACCEL_ASSIGN_OR_RETURN(const Peaks now, StartAfresh());
  return MemoryScope(*this, scopes_.insert(scopes_.end(), now));
}

absl::StatusOr<MemoryStats> MemoryTracker::ReadWith(const Peaks& peaks) {
  const std::lock_guard lock(mutex_);
  const absl::StatusOr<MemoryCounters> now = backend_.Counters(index_);
  if (!now.ok()) return now.status();
  Observe(*now);
  return MemoryStats{{now->allocated, Accuracy::kExact},
                     {now->reserved, Accuracy::kExact},
                     PeakFigure(peaks.allocated, now->allocated,
                                now->peak_allocated.has_value()),
                     PeakFigure(peaks.reserved, now->reserved,
                                now->peak_reserved.has_value())};
}

// The back end keeps one peak. Everyone who is watching is credited with it
// before it is reset, so that it then serves the newcomer too.
absl::StatusOr<Peaks> MemoryTracker::StartAfresh() {
  ACCEL_ASSIGN_OR_RETURN(const MemoryCounters before,
                         backend_.ResetPeaks(index_));
  Observe(before);
  return Peaks{before.allocated.value_or(0), before.reserved.value_or(0)};
}

void MemoryTracker::Observe(const MemoryCounters& counters) {
  Raise(overall_, counters);
  for (Peaks& scope : scopes_) Raise(scope, counters);
  if ((counters.allocated && !counters.peak_allocated) ||
      (counters.reserved && !counters.peak_reserved)) {
    needs_sampling_.store(true, std::memory_order_relaxed);
  }
}

// Call without mutex_, which the sampler takes while it holds its own.
void MemoryTracker::SampleIfNeeded() {
  if (!needs_sampling_.load(std::memory_order_relaxed)) return;
  std::call_once(sampler_started_, [this] {
    // A failure here is reported by the next Read().
    sampler_ = std::make_unique<internal::Sampler>(
        sample_interval_, [this] { ReadWith(overall_).IgnoreError(); });
  });
}

MemoryScope::MemoryScope(MemoryScope&& other) noexcept
    : tracker_(std::exchange(other.tracker_, nullptr)), peaks_(other.peaks_) {}

MemoryScope::~MemoryScope() {
  if (tracker_ == nullptr) return;
  const std::lock_guard lock(tracker_->mutex_);
  tracker_->scopes_.erase(peaks_);
}

absl::StatusOr<MemoryStats> MemoryScope::Read() const {
  if (tracker_ == nullptr)
    return absl::FailedPreconditionError("the memory scope was moved from");
  return tracker_->ReadWith(*peaks_);
}

}  // namespace accel
