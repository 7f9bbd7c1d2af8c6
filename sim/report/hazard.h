#pragma once

#include <cstdint>
#include <iosfwd>
#include <string>
#include <string_view>

#include "accel/sim/check/hazard_kind.h"

namespace accel::sim {

// "stream-race".
std::string_view HazardKindName(HazardKind kind);

struct HazardAccess {
  // "reads", "writes" or "frees".
  std::string action;
  // "aten::add", or "a raw pointer".
  std::string op;
  // "cuda:0 stream 1", or "the host".
  std::string stream;
  // "train.cc:42" with debug information, else the function.
  std::string location;
};

// Two accesses to the same bytes that nothing puts in order.
struct Hazard {
  HazardKind kind = HazardKind::kStreamRace;
  // "Float[2, 3] on cuda:0".
  std::string tensor;
  // In the order that the program issued them.
  HazardAccess first;
  HazardAccess second;
  std::string fix;
  // How often it happened between these two places.
  int64_t count = 1;
};

// The report, whose first line starts "accel: hazard: KIND".
std::ostream& operator<<(std::ostream& out, const Hazard& hazard);

}  // namespace accel::sim
