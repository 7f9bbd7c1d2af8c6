#pragma once

#include <utility>

#include "absl/base/optimization.h"
#include "absl/status/status.h"

#define ACCEL_RETURN_IF_ERROR(expression)                            \
  do {                                                               \
    absl::Status accel_status = (expression);                        \
    if (ABSL_PREDICT_FALSE(!accel_status.ok())) return accel_status; \
  } while (false)

#define ACCEL_ASSIGN_OR_RETURN(target, expression)                         \
  ACCEL_ASSIGN_OR_RETURN_AT(ACCEL_CONCAT(accel_result_, __LINE__), target, \
                            expression)

// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define ACCEL_ASSIGN_OR_RETURN_AT(result, target, expression)              \
  auto result = (expression);                                              \
  if (ABSL_PREDICT_FALSE(!result.ok())) return std::move(result).status(); \
  target = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)

#define ACCEL_CONCAT(a, b) ACCEL_CONCAT_EXPANDED(a, b)
#define ACCEL_CONCAT_EXPANDED(a, b) a##b
