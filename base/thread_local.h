#pragma once

#include <utility>

namespace accel::internal {

// The calling thread's own T. A plain thread_local is destroyed before static
// objects are, and must not be used by their destructors. Here such a late
// caller gets a new T, which is never freed.
template <typename T>
T& ThreadLocal() {
  constinit thread_local T* value = nullptr;
  struct Owner {
    ~Owner() { delete std::exchange(value, nullptr); }
  };
  if (value == nullptr) {
    value = new T;
    thread_local Owner owner;
  }
  return *value;
}

}  // namespace accel::internal
