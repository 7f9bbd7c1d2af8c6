#include "accel/sim/report/hazard.h"

#include <ostream>

#include "accel/base/text.h"

namespace accel::sim {

std::string_view HazardKindName(HazardKind kind) {
  constexpr std::string_view kNames[] = {
      "stream-race", "block-reuse", "host-write", "host-read", "freed-source"};
  return kNames[static_cast<int>(kind)];
}

std::ostream& operator<<(std::ostream& out, const Hazard& hazard) {
  const auto print = [&out](std::string_view label,
                            const HazardAccess& access) {
    out << "  " << label << access.op << " " << access.action << " it on "
        << access.stream << "\n"
        << "          at " << accel::internal::Printable(access.location)
        << "\n";
  };
  out << "accel: hazard: " << HazardKindName(hazard.kind) << " on "
      << hazard.tensor;
  if (hazard.count > 1) out << " (" << hazard.count << " times)";
  out << "\n";
  print("first:  ", hazard.first);
  print("second: ", hazard.second);
  return out << "  fix:    " << hazard.fix << "\n";
}

}  // namespace accel::sim
