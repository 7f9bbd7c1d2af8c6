#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/functional/function_ref.h"

#include "accel/device/device.h"
#include "accel/sim/check/region.h"
#include "accel/sim/check/vector_clock.h"
#include "accel/sim/report/call_site.h"

namespace accel::sim::internal {

// Enough to name a tensor in a report.
struct TensorLabel {
  const char* type = "";
  absl::InlinedVector<int64_t, 4> sizes;
  Device device;
};

// One operation's use of one tensor.
struct Access {
  Region region;
  bool writes = false;
  TensorLabel tensor;
  // Which allocation of the memory it was made through.
  int64_t allocation = 0;

  // The text lives as long as the process.
  std::string_view op;
  CallSite site = nullptr;
  int stream = 0;
  int64_t epoch = 0;
};

// The accesses to one stretch of memory that could still race with a later one.
class AccessHistory {
 public:
  // Visits, for each stream, the latest access that conflicts with the one
  // described and is not known to `clock` to come before it.
  void ForEachConflict(const Region& region, bool writes,
                       const VectorClock& clock,
                       absl::FunctionRef<void(const Access&)> visit) const;

  // What `host` knows to be done can race with nothing later, and may be
  // dropped.
  void Add(const Access& access, const VectorClock& host);

  // Drops the accesses within [begin, end) that `done` covers.
  void Forget(int64_t begin, int64_t end, const VectorClock& done);

 private:
  struct Log {
    int stream;
    // Oldest first.
    std::vector<Access> accesses;
    size_t compact_at;
  };

  static void Compact(Log& log, const VectorClock& host);

  std::vector<Log> logs_;
};

}  // namespace accel::sim::internal
