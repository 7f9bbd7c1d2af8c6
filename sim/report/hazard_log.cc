#include "accel/sim/report/hazard_log.h"

#include <utility>

#include "accel/base/mutex.h"

namespace accel::sim::internal {

using accel::internal::ScopedLock;

HazardLog::HazardLog(Listener listener) : listener_(std::move(listener)) {}

// A suppression may match only one of the ways to the same two lines.
HazardLog::Lines HazardLog::LinesOf(const Finding& finding) {
  const Hazard& hazard = finding.hazard;
  return {hazard.kind,      hazard.first.op,        hazard.first.location,
          hazard.second.op, hazard.second.location, finding.suppressed_by};
}

Finding HazardLog::Resolve(const UnresolvedHazard& unresolved) const {
  Finding finding{unresolved.Resolve(), unresolved.first_stack(),
                  unresolved.second_stack()};
  for (const Suppression& suppression : suppressions_) {
    if (suppression.Matches(finding.hazard.kind, finding.first_stack,
                            finding.second_stack))
      finding.suppressed_by.push_back(suppression.line);
  }
  return finding;
}

std::shared_ptr<const UnresolvedHazard> HazardLog::Add(const Race& race,
                                                       StreamNames names) {
  return Count(
      {race.kind(), race.first.op, race.first.stack, race.second.op,
       race.second.stack},
      [&] { return std::make_shared<const UnresolvedHazard>(race, names); });
}

std::shared_ptr<const UnresolvedHazard> HazardLog::Add(
    UnresolvedHazard hazard) {
  // The origin points into it, and is kept only if it is.
  auto kept = std::make_shared<const UnresolvedHazard>(std::move(hazard));
  const Hazard& outline = kept->outline();
  return Count({outline.kind, outline.first.op, kept->first_stack(),
                outline.second.op, kept->second_stack()},
               [&kept] { return kept; });
}

std::shared_ptr<const UnresolvedHazard> HazardLog::Count(const Origin& origin,
                                                         Maker make) {
  const ScopedLock lock(mutex_);
  const auto [position, is_new] =
      positions_.try_emplace(origin, entries_.size());
  if (is_new) {
    entries_.push_back({make()});
    if (listener_ != nullptr) {
      unannounced_.push_back(entries_.back().hazard);
      needs_announcing_ = true;
    }
  }
  Entry& entry = entries_[position->second];
  ++entry.count;
  return entry.hazard;
}

bool HazardLog::IsKnownToBeSuppressed(const Race& race) {
  const ScopedLock lock(mutex_);
  return suppressed_.contains(
      {race.kind(), race.first.stack, race.second.stack});
}

void HazardLog::Announce() {
  const ScopedLock turn(announcing_);
  Pending pending;
  {
    const ScopedLock lock(mutex_);
    pending.swap(unannounced_);
  }
  for (const auto& unresolved : pending) {
    const Finding finding = Resolve(*unresolved);
    if (!finding.suppressed_by.empty()) {
      const ScopedLock lock(mutex_);
      suppressed_.emplace(finding.hazard.kind, finding.first_stack,
                          finding.second_stack);
    }
    if (announced_.insert(LinesOf(finding)).second) listener_(finding);
  }
  // The flag falls only now. A thread whose hazard was taken over by this call
  // therefore waits for it, and cannot exit before the report is out.
  const ScopedLock lock(mutex_);
  needs_announcing_ = !unannounced_.empty();
}

void HazardLog::Reset() {
  Announce();
  const ScopedLock turn(announcing_);
  announced_.clear();
  const ScopedLock lock(mutex_);
  entries_.clear();
  positions_.clear();
}

std::vector<Finding> HazardLog::Take() {
  std::vector<Entry> entries;
  {
    const ScopedLock lock(mutex_);
    entries.swap(entries_);
    positions_.clear();
  }
  std::vector<Finding> findings;
  // Different stacks may lead to the same two lines.
  std::map<Lines, size_t> positions;
  for (const Entry& entry : entries) {
    Finding finding = Resolve(*entry.hazard);
    finding.hazard.count = 0;
    const auto [position, is_new] =
        positions.try_emplace(LinesOf(finding), findings.size());
    if (is_new) findings.push_back(std::move(finding));
    findings[position->second].hazard.count += entry.count;
  }
  return findings;
}

}  // namespace accel::sim::internal
