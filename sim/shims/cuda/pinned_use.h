// A kernel or an operator uses pinned memory as an asynchronous copy does.
#pragma once

#include <cstdint>
#include <span>

#include "absl/functional/function_ref.h"

#include "accel/sim/check/access.h"
#include "accel/sim/host/host_buffer.h"
#include "accel/sim/host/in_flight_copies.h"
#include "accel/sim/machine/driver.h"

namespace accel::sim::internal::cuda {

// What `work` does to those buffers does not count as the host's doing. The
// stream's host functions finish first.
void RunOnPinned(StreamRef stream, std::span<const HostBuffer> pinned,
                 absl::FunctionRef<void()> work);

// Null if none of the buffers holds that address.
const HostBuffer* PinnedAround(std::span<const HostBuffer> pinned,
                               uint64_t address);

// For an operation's `host_ends`.
HostCopy PinnedUse(const HostBuffer& pinned, const Access& access);

}  // namespace accel::sim::internal::cuda
