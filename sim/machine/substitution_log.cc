#include "accel/sim/machine/substitution_log.h"

#include "accel/base/mutex.h"

namespace accel::sim::internal {

bool SubstitutionLog::Add(Substitution substitution,
                          absl::FunctionRef<std::string()> locate) {
  {
    const accel::internal::ScopedLock lock(mutex_);
    const auto [entry, is_new] =
        repeats_.try_emplace({substitution.what, substitution.by});
    if (!is_new) {
      ++entry->second;
      return false;
    }
  }
  if (listener_ == nullptr) return true;
  substitution.location = locate();
  listener_(substitution);
  return true;
}

std::vector<Substitution> SubstitutionLog::TakeRepeats() {
  const accel::internal::ScopedLock lock(mutex_);
  std::vector<Substitution> repeats;
  for (auto& [key, count] : repeats_) {
    if (count > 0)
      repeats.push_back({.what = key.first,
                         .by = key.second,
                         .count = std::exchange(count, 0)});
  }
  return repeats;
}

}  // namespace accel::sim::internal
