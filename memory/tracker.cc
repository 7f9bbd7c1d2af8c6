#include "accel/memory/tracker.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/cleanup/cleanup.h"

#include "accel/base/mutex.h"
#include "accel/base/status_macros.h"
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

bool HasPeaks(const MemoryCounters& counters) {
  return counters.peak_allocated && counters.peak_reserved;
}

MemoryStats Figures(const MemoryCounters& now, const Peaks& peaks) {
  return {
      {now.allocated, Accuracy::kExact},
      {now.reserved, Accuracy::kExact},
      PeakFigure(peaks.allocated, now.allocated,
                 now.peak_allocated.has_value()),
      PeakFigure(peaks.reserved, now.reserved, now.peak_reserved.has_value())};
}

}  // namespace

MemoryTracker::MemoryTracker(MemoryBackend& backend, int index,
                             absl::Duration sample_interval)
    : backend_(backend), index_(index), sample_interval_(sample_interval) {}

MemoryTracker::~MemoryTracker() = default;

absl::StatusOr<MemoryStats> MemoryTracker::Read() {
  if (const uint64_t resets = resets_; native_peaks_ && resets % 2 == 0) {
    const absl::StatusOr<MemoryCounters> now = backend_.Counters(index_);
    if (!now.ok()) return now.status();
    Peaks peaks{earlier_allocated_, earlier_reserved_};
    Raise(peaks, *now);
    if (resets == resets_ && HasPeaks(*now)) return Figures(*now, peaks);
  }
  const absl::Cleanup sample = [this] { SampleIfNeeded(); };
  return ReadWith(nullptr);
}

absl::Status MemoryTracker::ResetPeaks() {
  const absl::Cleanup sample = [this] { SampleIfNeeded(); };
  const internal::ScopedLock lock(mutex_);
  return StartAfresh(/*overall=*/true).status();
}

absl::StatusOr<MemoryScope> MemoryTracker::OpenScope() {
  const absl::Cleanup sample = [this] { SampleIfNeeded(); };
  const internal::ScopedLock lock(mutex_);
  ACCEL_ASSIGN_OR_RETURN(const Peaks now, StartAfresh(/*overall=*/false));
  return MemoryScope(*this, scopes_.insert(scopes_.end(), now));
}

absl::StatusOr<MemoryStats> MemoryTracker::ReadWith(const Peaks* scope) {
  const internal::ScopedLock lock(mutex_);
  const absl::StatusOr<MemoryCounters> now = backend_.Counters(index_);
  if (!now.ok()) return now.status();
  Observe(*now);
  return Figures(*now, scope != nullptr ? *scope : overall_);
}

// The back end keeps only one peak, and a new scope needs it reset. So the old
// value is first folded into the overall peak and into every open scope.
absl::StatusOr<Peaks> MemoryTracker::StartAfresh(bool overall) {
  ++resets_;
  const absl::Cleanup done = [this] { ++resets_; };
  ACCEL_ASSIGN_OR_RETURN(const MemoryCounters before,
                         backend_.ResetPeaks(index_));
  Observe(before);
  const Peaks now{before.allocated.value_or(0), before.reserved.value_or(0)};
  if (overall) overall_ = now;
  earlier_allocated_ = overall_.allocated;
  earlier_reserved_ = overall_.reserved;
  return now;
}

void MemoryTracker::Observe(const MemoryCounters& counters) {
  Raise(overall_, counters);
  for (Peaks& scope : scopes_) Raise(scope, counters);
  native_peaks_ = HasPeaks(counters);
  if ((counters.allocated && !counters.peak_allocated) ||
      (counters.reserved && !counters.peak_reserved)) {
    needs_sampling_.store(true, std::memory_order_relaxed);
  }
}

// Call without mutex_, which the sampler takes while it holds its own.
void MemoryTracker::SampleIfNeeded() {
  if (!needs_sampling_.load(std::memory_order_relaxed)) return;
  std::call_once(sampler_started_, [this] {
    sampler_ = std::make_unique<internal::Sampler>(
        sample_interval_, [this, in_use = false]() mutable {
          // A failure here is reported by the next Read().
          const MemoryStats stats = ReadWith(nullptr).value_or(MemoryStats());
          // Only now is the vendor's allocator sure to have been constructed.
          if (stats.allocated.bytes() > 0 && !std::exchange(in_use, true))
            internal::Sampler::StopAtExit();
        });
  });
}

MemoryScope::MemoryScope(MemoryScope&& other) noexcept
    : tracker_(std::exchange(other.tracker_, nullptr)), peaks_(other.peaks_) {}

MemoryScope::~MemoryScope() {
  if (tracker_ == nullptr) return;
  const internal::ScopedLock lock(tracker_->mutex_);
  tracker_->scopes_.erase(peaks_);
}

absl::StatusOr<MemoryStats> MemoryScope::Read() const {
  if (tracker_ == nullptr)
    return absl::FailedPreconditionError("the memory scope was moved from");
  return tracker_->ReadWith(&*peaks_);
}

}  // namespace accel
