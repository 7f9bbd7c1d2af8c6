#include "accel/sim/host/in_flight_copies.h"

#include <utility>

namespace accel::sim::internal {

std::vector<Race> InFlightCopies::Add(HostCopy copy, const VectorClock& clock) {
  std::vector<HostCopy>& copies = by_buffer_[copy.buffer.base];
  std::vector<Race> races;
  for (HostCopy& earlier : copies) {
    if (!Conflict(earlier.access, copy.access)) continue;
    if (!earlier.access.HappensBefore(clock))
      races.push_back({earlier.access, copy.access});
    // A download is about to change those bytes, and that is not the host's
    // doing.
    if (copy.access.modifies()) earlier.snapshot.clear();
  }
  // A later copy of the same kind over the same bytes replaces an earlier one,
  // since it stays in flight at least as long.
  std::erase_if(copies, [&](const HostCopy& earlier) {
    return copy.buffer.own_pages && earlier.access.HappensBefore(clock) &&
           earlier.access.region == copy.access.region &&
           earlier.access.action == copy.access.action &&
           earlier.survives_free == copy.survives_free;
  });
  copies.push_back(std::move(copy));
  return races;
}

absl::Span<const HostCopy> InFlightCopies::In(const void* buffer_base) const {
  const auto found = by_buffer_.find(buffer_base);
  if (found == by_buffer_.end()) return {};
  return found->second;
}

std::vector<HostCopy> InFlightCopies::Extract(Predicate predicate) {
  std::vector<HostCopy> extracted;
  for (auto next = by_buffer_.begin(); next != by_buffer_.end();)
    ExtractFrom(next++, predicate, extracted);
  return extracted;
}

std::vector<HostCopy> InFlightCopies::Extract(const void* buffer_base,
                                              Predicate predicate) {
  std::vector<HostCopy> extracted;
  if (const auto found = by_buffer_.find(buffer_base);
      found != by_buffer_.end())
    ExtractFrom(found, predicate, extracted);
  return extracted;
}

void InFlightCopies::ExtractFrom(ByBuffer::iterator buffer, Predicate predicate,
                                 std::vector<HostCopy>& extracted) {
  std::erase_if(buffer->second, [&](HostCopy& copy) {
    if (!predicate(copy)) return false;
    extracted.push_back(std::move(copy));
    return true;
  });
  if (buffer->second.empty()) by_buffer_.erase(buffer);
}

}  // namespace accel::sim::internal
