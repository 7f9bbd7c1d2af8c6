// The one place where LibTorch's exceptions become statuses.
#pragma once

#include <type_traits>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace accel {
namespace internal {

// Call only inside a catch block.
absl::Status CurrentExceptionAsStatus();

template <typename T>
struct WithStatus {
  using type = absl::StatusOr<T>;
};
template <typename T>
struct WithStatus<absl::StatusOr<T>> : WithStatus<T> {};
template <>
struct WithStatus<void> {
  using type = absl::Status;
};
template <>
struct WithStatus<absl::Status> : WithStatus<void> {};

}  // namespace internal

// Calls `function` and returns its result as a Status or StatusOr. Out of
// memory is ResourceExhausted; a bad value, type or index is InvalidArgument or
// OutOfRange; a missing feature is Unimplemented; the rest is Unknown.
template <typename Function>
typename internal::WithStatus<std::invoke_result_t<Function>>::type
CatchTorchErrors(Function&& function) {
  try {
    if constexpr (std::is_void_v<std::invoke_result_t<Function>>) {
      std::forward<Function>(function)();
      return absl::OkStatus();
    } else {
      return std::forward<Function>(function)();
    }
  } catch (...) {
    return internal::CurrentExceptionAsStatus();
  }
}

}  // namespace accel
