#pragma once

#include "accel/base/fork_safe_mutex.h"
#include "accel/base/mutex.h"

namespace accel::internal {

// Access to the process's only T, which stays locked while this object lives.
// The T is never destroyed, so it is still usable while the process exits.
//
//   LockedGlobal<Names>()->insert(name);
template <typename T>
class LockedGlobal {
 public:
  T& operator*() const { return shared_.value; }
  T* operator->() const { return &shared_.value; }

 private:
  struct Shared {
    ForkSafeMutex mutex;
    T value{};
  };

  static Shared& Get() {
    static auto* const shared = new Shared;
    return *shared;
  }

  Shared& shared_ = Get();
  const ScopedLock<ForkSafeMutex> lock_{shared_.mutex};
};

}  // namespace accel::internal
