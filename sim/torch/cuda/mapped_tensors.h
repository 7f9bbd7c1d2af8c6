// A mapped tensor is on a device, but its storage is the host's pinned memory.
// Extensions make them with from_blob.
#pragma once

#include "ATen/core/ivalue.h"
#include "absl/functional/function_ref.h"

#include "accel/sim/machine/driver.h"
#include "accel/sim/machine/operation.h"

namespace accel::sim::internal {

// While `call` runs, operators may use the mapped tensors among `arguments`.
// Those are refused in a graph's capture, and with values off.
void WithMappedTensors(c10::ArrayRef<c10::IValue> arguments,
                       absl::FunctionRef<void()> call);

// Whether such a call is running, and has that address in a mapped tensor.
bool IsMapped(const void* address);

// The operation's accesses may include some to mapped tensors.
void SubmitWithMappedTensors(StreamRef stream, const Operation& operation);

}  // namespace accel::sim::internal
