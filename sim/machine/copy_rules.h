// Each vendor's rules for a copy with the host, whether it is a tensor's or is
// asked of the vendor's runtime.
#pragma once

#include <cstdint>

#include "accel/sim/machine/operation.h"
#include "accel/sim/vendors/profile.h"

namespace accel::sim::internal {

enum class HostSide {
  kWaits,     // The call returns when the copy is done.
  kDoneWith,  // The copy is queued, but needs the host's memory no more.
  kInFlight,
};

struct HostTransfer {
  Operation::Kind kind() const {
    return is_pinned ? Operation::Kind::kPinnedCopy
                     : Operation::Kind::kPageableCopy;
  }

  // For a call that asks not to block.
  HostSide HostSideOn(const Profile& profile) const {
    using enum HostSide;
    if (is_direct && is_pinned) return kInFlight;
    if (!is_upload)
      return is_direct && !profile.pageable_download_blocks ? kInFlight
                                                            : kWaits;
    if (profile.pageable_upload == Profile::PageableUpload::kBlocks ||
        bytes > profile.internal_quirks.largest_staged_upload)
      return kWaits;
    return is_direct &&
                   profile.pageable_upload == Profile::PageableUpload::kInPlace
               ? kInFlight
               : kDoneWith;
  }

  bool is_upload;
  bool is_pinned;
  int64_t bytes;
  // False if it goes through a temporary on the host.
  bool is_direct = true;
};

}  // namespace accel::sim::internal
