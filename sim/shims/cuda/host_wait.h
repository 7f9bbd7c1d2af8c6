// The host's waits, which a capture may forbid, and which another rank or a
// host function may hold up. Functions here throw a Failure.
#pragma once

#include "accel/sim/host/pages.h"
#include "accel/sim/machine/driver.h"
#include "accel/sim/machine/scheduler.h"

namespace accel::sim::internal::cuda {

void WaitOnHost(const RecordedEvent& event);
void WaitOnHost(StreamRef stream);
void WaitOnHost(SimDevice& device);

// Most work is really done when it is queued, but a collective or a host task
// is not. None of these orders anything.
bool IsAllReallyDone();
bool IsReallyDone(const RecordedEvent& event);
void ReallyFinish(const RecordedEvent& event);
// Call this before using the bytes at those device addresses.
void FinishUsesOf(AddressRange range);

// A true answer orders the host as a wait does.
bool QueryOnHost(const RecordedEvent& event);

}  // namespace accel::sim::internal::cuda
