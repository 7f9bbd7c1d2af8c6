// How asynchronous a copy may safely be. Pure and thread-safe.
#pragma once

#include <cstdint>
#include <string_view>

#include "accel/device/capabilities.h"
#include "accel/device/device.h"

namespace accel {

namespace internal {
// Pageable uploads of at least this size are staged.
inline constexpr int64_t kStagingThresholdBytes = int64_t{8} << 20;
}  // namespace internal

struct CopyEnd {
  Device device;
  // For the CPU: whether the memory is page-locked.
  bool pinned = false;
  // For an accelerator: its back end's.
  Capabilities capabilities;
};

enum class CopyMode : uint8_t {
  // The data has arrived when the call returns.
  kBlocking,
  // Queued on the current stream. Pinned memory at either end must be left
  // alone until that stream has been waited for.
  kAsync,
  // Sent in chunks through pinned buffers. The source is free when the call
  // returns, and the last chunks may still be queued on the current stream.
  kStaged,
};

struct CopyDecision {
  CopyMode mode = CopyMode::kBlocking;
  // Lives as long as the process.
  std::string_view reason;
};

// The most asynchronous mode that is safe for a non-blocking copy of `bytes`.
CopyDecision DecideCopy(const CopyEnd& source, const CopyEnd& target,
                        int64_t bytes);

}  // namespace accel
