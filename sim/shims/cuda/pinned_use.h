// A kernel or an operator uses pinned memory as an asynchronous copy does.
#pragma once

#include <span>
#include <string_view>

#include "absl/functional/function_ref.h"

#include "accel/sim/check/access.h"
#include "accel/sim/host/host_buffer.h"
#include "accel/sim/machine/driver.h"

namespace accel::sim::internal::cuda {

// What `work` does to those buffers does not count as the host's doing. The
// stream's host functions finish first.
void RunOnPinned(StreamRef stream, std::span<const HostBuffer> pinned,
                 absl::FunctionRef<void()> work);

// Those bytes are in flight until the host has waited for the stream.
void SubmitPinnedUse(StreamRef stream, std::string_view name,
                     const HostBuffer& pinned, const Access& access);

}  // namespace accel::sim::internal::cuda
