#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/functional/function_ref.h"

#include "accel/base/fork_safe_mutex.h"

namespace accel::sim::internal {

// Something of the program's that did not run as it would on hardware.
struct Substitution {
  std::string what;
  // Empty for a refusal.
  std::optional<std::string> by;
  // Whether a device was given work that nothing did.
  bool drops_work = false;
  // Of the first time.
  std::string location;
  int64_t count = 1;
};

// Thread-safe.
class SubstitutionLog {
 public:
  using Listener = std::function<void(const Substitution&)>;

  // It hears of each the first time. Set it before the first Add.
  void SetListener(Listener listener) { listener_ = std::move(listener); }

  // Returns whether it is new. Only then is `locate` called, under no lock.
  bool Add(Substitution substitution, absl::FunctionRef<std::string()> locate);
  // Their counts are of the times that nobody has heard of yet.
  std::vector<Substitution> TakeRepeats();

 private:
  using Key = std::pair<std::string, std::optional<std::string>>;

  Listener listener_;
  accel::internal::ForkSafeMutex mutex_;
  std::map<Key, int64_t> repeats_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace accel::sim::internal
