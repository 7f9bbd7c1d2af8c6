#include "accel/sim/machine/placeholders.h"

#include <atomic>
#include <cstdio>

#include "accel/base/text.h"
#include "accel/sim/machine/active_machine.h"
#include "accel/sim/report/wording.h"

namespace accel::sim::internal {

void AnnouncePlaceholder() {
  static constinit std::atomic<bool> has_announced = false;
  if (has_announced.exchange(true)) return;
  std::fprintf(stderr,
               "accel: values are off, so %s reads a placeholder, as later "
               "lines may: 0, or an integer that was computed from zeros\n",
               accel::internal::Printable(Location(CaptureCallSite())).c_str());
}

}  // namespace accel::sim::internal
