// Every collective, send and receive is an exchange: a message to each of some
// ranks, and one from each of some. The messages say what the call was, so a
// disagreement shows at once.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "absl/types/span.h"

#include "accel/sim/check/vector_clock.h"
#include "accel/sim/collectives/failure.h"
#include "accel/sim/collectives/network.h"
#include "accel/sim/machine/driver.h"
#include "accel/sim/machine/remote_operation.h"
#include "accel/sim/machine/scheduler.h"

namespace accel::sim::internal::collectives {

// One rank's place in a group of ranks.
struct Member {
  int size() const { return static_cast<int>(processes.size()); }

  SimDevice* device;
  // Throws what the vendor's waits throw for a collective that has failed.
  void (*fail_wait)(const Failure&);
  uint64_t group = 0;
  int rank = 0;
  // Each rank's.
  std::vector<Address> processes;
  // The end of its last work on each stream, by the stream's id.
  std::map<int64_t, RecordedEvent> last_work;

  // The transport's lock guards the rest.
  int64_t collectives = 0;
  // By the other rank.
  std::map<int, int64_t> sends;
  std::map<int, int64_t> receives;
  // After one failure, all its exchanges fail.
  std::optional<Failure> failure;
  // Whether one of the program's waits has failed with it.
  bool has_program_heard = false;
};

// Names a message: its group, the ranks that it is from and to, whether it is a
// collective's, and its number among those.
using MessageKey = std::tuple<uint64_t, int, int, bool, int64_t>;

struct Exchange {
  enum class Kind { kCollective, kSend, kReceive };

  std::shared_ptr<Member> member;
  Kind kind = Kind::kCollective;
  // "ncclAllReduce(Float[4], sum)".
  std::string call;
  // What the ranks must agree on.
  std::string terms;
  // As Encoded gives it.
  std::string_view stack;

  // A copy of what it sends, and each receiver's part of that.
  std::shared_ptr<const std::string> data;
  std::map<int, std::string_view> parts;
  std::vector<int> senders;
  // Takes the senders' parts, in their order. It may be null.
  std::function<void(absl::Span<const std::string_view>)> take;

  RemoteOperation operation;
  // It starts only when the exchanges before this have all their messages.
  VectorClock after;
};

}  // namespace accel::sim::internal::collectives
