#include "accel/sim/host/in_flight_copies.h"

namespace accel::sim::internal {

InFlightCopies::Place InFlightCopies::PlaceOf(const HostCopy& copy) {
  return {copy.buffer.base, copy.access.region.begin, copy.access.stream};
}

void InFlightCopies::Add(HostCopy copy) {
  const Id id = next_id_++;
  by_bytes_.Add(copy.access, id);
  by_place_.emplace(PlaceOf(copy), id);
  by_stream_[copy.access.stream].insert(id);
  if (!copy.snapshot.empty()) with_snapshots_.insert(id);
  copies_.emplace(id, std::move(copy));
}

void InFlightCopies::DropSnapshot(Id id) {
  std::string& snapshot = copies_.at(id).snapshot;
  snapshot.clear();
  snapshot.shrink_to_fit();
  with_snapshots_.erase(id);
}

HostCopy InFlightCopies::Remove(Id id) {
  HostCopy copy = std::move(copies_.extract(id).mapped());
  with_snapshots_.erase(id);
  by_bytes_.Remove(copy.access, id);
  by_place_.erase({PlaceOf(copy), id});
  by_stream_[copy.access.stream].erase(id);
  return copy;
}

bool InFlightCopies::AnyIn(const void* buffer_base) const {
  const auto first = by_place_.lower_bound({{buffer_base, 0, 0}, 0});
  return first != by_place_.end() && std::get<0>(first->first) == buffer_base;
}

std::vector<InFlightCopies::Id> InFlightCopies::All() const {
  std::vector<Id> ids;
  ids.reserve(copies_.size());
  for (const auto& [id, copy] : copies_) ids.push_back(id);
  return ids;
}

std::vector<InFlightCopies::Id> InFlightCopies::In(
    const void* buffer_base) const {
  std::vector<Id> ids;
  for (auto next = by_place_.lower_bound({{buffer_base, 0, 0}, 0});
       next != by_place_.end() && std::get<0>(next->first) == buffer_base;
       ++next)
    ids.push_back(next->second);
  return ids;
}

std::vector<InFlightCopies::Id> InFlightCopies::Before(
    const VectorClock& clock) const {
  std::vector<Id> ids;
  for (const auto& [stream, of_stream] : by_stream_) {
    for (const Id id : of_stream) {
      if (!copies_.at(id).access.HappensBefore(clock)) break;
      ids.push_back(id);
    }
  }
  return ids;
}

std::vector<InFlightCopies::Id> InFlightCopies::InConflictWith(
    const Access& access) const {
  std::vector<Id> ids = by_bytes_.Candidates(access);
  std::erase_if(
      ids, [&](Id id) { return !Conflict(copies_.at(id).access, access); });
  return ids;
}

std::vector<InFlightCopies::Id> InFlightCopies::RepeatedBy(
    const HostCopy& copy) const {
  std::vector<Id> ids;
  for (auto next = by_place_.lower_bound({PlaceOf(copy), 0});
       next != by_place_.end() && next->first == PlaceOf(copy); ++next) {
    const HostCopy& earlier = copies_.at(next->second);
    if (earlier.access.region == copy.access.region &&
        earlier.access.action == copy.access.action &&
        earlier.survives_free == copy.survives_free)
      ids.push_back(next->second);
  }
  return ids;
}

}  // namespace accel::sim::internal
