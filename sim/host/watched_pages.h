// The pages that the simulator may guard: those of CPU tensors, of pinned
// memory and of devices. No lock is taken, so a signal handler may ask.
#pragma once

#include <cstdint>

#include "accel/sim/host/pages.h"

namespace accel::sim::internal {

// Both take whole pages.
void AddWatchedPages(const void* begin, int64_t bytes);
void RemoveWatchedPages(const void* begin, int64_t bytes);

bool IsOnWatchedPage(const void* address);

// As mprotect. Returns whether it succeeded.
bool ProtectPages(AddressRange pages, int protection);
// How often that has been called.
uint64_t CountProtectionChanges();

}  // namespace accel::sim::internal
