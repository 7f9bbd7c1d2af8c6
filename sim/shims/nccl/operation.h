// A collective, a send or a receive on a stream.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/types/span.h"

#include "accel/sim/check/access.h"
#include "accel/sim/collectives/exchange.h"
#include "accel/sim/collectives/reduction.h"
#include "accel/sim/machine/driver.h"
#include "accel/sim/shims/nccl/communicator.h"

namespace accel::sim::internal::collectives::nccl {

// Each is a way for ranks to deal out their sources, and to put together what
// they are dealt.
struct Request {
  // A rank's buffer has `count` elements for all the ranks, or for each.
  enum class Shape { kOnePart, kPartForEachRank };
  struct Buffer {
    const void* address;
    Shape shape = Shape::kOnePart;
  };

  // It must live as long as the process.
  std::string_view name;
  size_t count;
  DataType type;
  // Either is empty if this rank has none.
  std::optional<Buffer> source;
  std::optional<Buffer> target;
  // With none, the parts that arrive are laid end to end.
  std::optional<Reduction> reduction;
  std::optional<int> root;
  // Whether only the root is sent anything.
  bool is_to_root = false;
  Exchange::Kind kind = Exchange::Kind::kCollective;
  // The other rank of a send or a receive.
  int peer = 0;

  std::optional<Factor> factor;
  std::shared_ptr<Member> member;
  StreamRef stream{};
  const Stack* stack = nullptr;
  // As AccessesOf gave them when it was made.
  std::vector<Access> accesses;
};

// Throws a Failure if a buffer is not a device's.
std::vector<Access> AccessesOf(const Request& request);

// Queues them together, so that none waits for another.
void Launch(absl::Span<const Request> requests);

}  // namespace accel::sim::internal::collectives::nccl
