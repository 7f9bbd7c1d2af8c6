// NCCL's calls between ncclGroupStart and ncclGroupEnd take effect together. A
// call outside a group is one by itself. Functions here throw a Failure.
#pragma once

#include <functional>

#include "absl/functional/function_ref.h"

#include "accel/sim/shims/nccl/operation.h"

namespace accel::sim::internal::collectives::nccl {

void Enqueue(Request request);
// For the part of a call that blocks for other ranks.
void AtEndOfGroup(std::function<void()> finish);
void InOneGroup(absl::FunctionRef<void()> calls);

}  // namespace accel::sim::internal::collectives::nccl
