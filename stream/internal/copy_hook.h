#pragma once

#include "absl/status/status.h"

#include "accel/stream/internal/backend_state.h"

namespace accel::internal {

// Puts the copy policy in front of aten::copy_ for the rest of the process.
// Only the first call counts, and its `backends` must never be destroyed.
absl::Status InstallCopyHook(const BackendTable& backends);

}  // namespace accel::internal
