// Racy programs in plain LibTorch. Each is its own corrected twin: what `fixed`
// switches is the whole difference.
#pragma once

#include <string_view>
#include <vector>

namespace gallery {

struct Program {
  std::string_view name;
  // The machine that it needs, and the hazard that it has there.
  std::string_view machine;
  std::string_view hazard;
  void (*run)(bool fixed);
};

const std::vector<Program>& Programs();

}  // namespace gallery
