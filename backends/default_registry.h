#pragma once

#include "accel/backends/registry.h"

namespace accel {
namespace internal {

Registry* NewDefaultRegistry();

}  // namespace internal

// The process's own registry, with the built-in back ends. It is never
// destroyed.
inline Registry& DefaultRegistry() {
  static Registry* const registry = internal::NewDefaultRegistry();
  return *registry;
}

}  // namespace accel
