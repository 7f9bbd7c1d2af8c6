#pragma once

#include <string>

#include "accel/sim/host/in_flight_copies.h"
#include "accel/sim/host/page_guard.h"

namespace accel::sim::internal {

// What the copy's own bytes hold now, where its guard leaves them out. Another
// copy may guard their pages, so those are opened for the read.
std::string SnapshotOfUnguarded(const HostCopy& copy, PageGuard& pages);

}  // namespace accel::sim::internal
