#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace accel::internal {

struct TypedList {
  std::vector<std::string> items;
  // Whether brackets or a separator made it a list, even of one item.
  bool is_list = false;
};

// Splits a list as people type or paste it: "0, 1", "['0'; '1']", "(0 1)".
// Spaces around ":", "=" and a range's "-" do not separate. An error's message
// gives only the cause.
absl::StatusOr<TypedList> SplitTypedList(std::string_view text);

}  // namespace accel::internal
