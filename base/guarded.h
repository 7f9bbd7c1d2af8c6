#pragma once

#include "accel/base/fork_safe_mutex.h"
#include "accel/base/mutex.h"

namespace accel::internal {

// A T that can be reached only under its own lock.
template <typename T>
class Guarded {
 public:
  // The T stays locked while this lives.
  class Access {
   public:
    explicit Access(Guarded& guarded) : guarded_(guarded) {}

    T& operator*() const { return guarded_.value_; }
    T* operator->() const { return &guarded_.value_; }

   private:
    Guarded& guarded_;
    const ScopedLock<ForkSafeMutex> lock_{guarded_.mutex_};
  };

  Access Lock() { return Access(*this); }

 private:
  ForkSafeMutex mutex_;
  T value_{};
};

// Access to the process's only T, for what outlives a simulated machine or has
// none. The T is never destroyed, so it is usable while the process exits.
//
//   LockedGlobal<Names>()->insert(name);
template <typename T>
class LockedGlobal : public Guarded<T>::Access {
 public:
  LockedGlobal() : Guarded<T>::Access(Get()) {}

 private:
  static Guarded<T>& Get() {
    static auto* const guarded = new Guarded<T>;
    return *guarded;
  }
};

}  // namespace accel::internal
