#pragma once

namespace accel::sim::internal {

// Call this when the program reads a value that --values=off did not compute.
// The first call in a process says so, and names the line.
void AnnouncePlaceholder();

}  // namespace accel::sim::internal
