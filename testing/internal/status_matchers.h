// Status matchers for accel's own tests. conda-forge's Abseil lacks the
// upstream ones.
#pragma once

#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace accel {

inline absl::Status StatusOf(const absl::Status& status) { return status; }

template <typename T>
const absl::Status& StatusOf(const absl::StatusOr<T>& result) {
  return result.status();
}

MATCHER_P(IsOkAndHolds, matcher, "") {
  if (arg.ok())
    return ::testing::ExplainMatchResult(matcher, *arg, result_listener);
  *result_listener << arg.status();
  return false;
}

// Fails with a message that contains `text`.
MATCHER_P(FailsWith, text, "") {
  *result_listener << StatusOf(arg);
  return !arg.ok() && StatusOf(arg).message().find(text) != std::string::npos;
}

MATCHER_P(HasCode, code, "") {
  *result_listener << StatusOf(arg);
  return StatusOf(arg).code() == code;
}

}  // namespace accel

#define EXPECT_OK(expression) \
  EXPECT_EQ(::accel::StatusOf(expression), absl::OkStatus())
#define ASSERT_OK(expression) \
  ASSERT_EQ(::accel::StatusOf(expression), absl::OkStatus())
