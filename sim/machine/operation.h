#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "absl/types/span.h"

#include "accel/sim/check/access.h"
#include "accel/sim/host/in_flight_copies.h"

namespace accel::sim::internal {

// An operator, a kernel or a copy, as it is submitted to a stream.
struct Operation {
  enum class Kind {
    kCompute,
    // It only takes time. Tests put one before work that they want unfinished.
    kSleep,
    kPeerCopy,
    kPinnedCopy,
    kPageableCopy
  };

  bool is_transfer() const {
    return kind != Kind::kCompute && kind != Kind::kSleep;
  }

  // It must live as long as the process.
  std::string_view name;
  Kind kind = Kind::kCompute;
  // To device memory. The machine fills in their operator, stack and epoch.
  absl::Span<Access> accesses;
  // The host memory that it leaves in flight.
  absl::Span<const HostCopy> host_ends;
  // In virtual nanoseconds. It takes the place of the cost model's figure.
  std::optional<int64_t> duration;
};

}  // namespace accel::sim::internal
