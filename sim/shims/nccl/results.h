// Turns a failure into NCCL's code.
#pragma once

#include "absl/functional/function_ref.h"

#include "accel/sim/collectives/failure.h"

namespace accel::sim::internal::collectives::nccl {

// The place that the caller gave for an answer.
template <typename T>
T& Out(T* pointer) {
  RequireArgument(pointer != nullptr, "the place for an answer is null");
  return *pointer;
}

// The body of one of NCCL's functions.
Result Call(absl::FunctionRef<void()> body) noexcept;

}  // namespace accel::sim::internal::collectives::nccl
