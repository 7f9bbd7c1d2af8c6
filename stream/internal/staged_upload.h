#pragma once

#include <cstdint>

#include "absl/status/statusor.h"

#include "accel/stream/internal/backend_state.h"

namespace at {
class Tensor;
}

namespace accel::internal {

inline constexpr int64_t kStagingChunkBytes = int64_t{4} << 20;

// Copies pageable `source` into `target` on the current stream, a chunk at a
// time through the back end's pinned pool, so that the host fills one buffer
// while another is in flight. False when no buffer could be had, and the caller
// must copy some other way. Throws what LibTorch throws.
absl::StatusOr<bool> StagedUpload(const Located& where,
                                  const at::Tensor& target,
                                  const at::Tensor& source);

}  // namespace accel::internal
