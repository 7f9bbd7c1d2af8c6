#include "accel/sim/host/host_watch.h"

#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "accel/sim/host/pages.h"

namespace accel::sim::internal {
namespace {

void Protect(int64_t begin, int64_t end, int protection) {
  const int64_t first_page = begin / PageBytes() * PageBytes();
  mprotect(reinterpret_cast<void*>(first_page),
           RoundUp(end, PageBytes()) - first_page, protection);
}

int64_t AddressOf(const void* pointer) {
  return reinterpret_cast<int64_t>(pointer);
}

// Through the kernel, as the program may have unmapped the memory.
std::string Snapshot(const Region& region) {
  std::string bytes(region.run, '\0');
  const iovec local{bytes.data(), bytes.size()};
  const iovec remote{reinterpret_cast<void*>(region.begin), bytes.size()};
  bytes.resize(std::max<ssize_t>(
      process_vm_readv(getpid(), &local, 1, &remote, 1, 0), 0));
  return bytes;
}

}  // namespace

void HostWatch::Open(const HostBuffer& buffer) {
  Watched& watched = watched_[buffer.base];
  watched.buffer = buffer;
  ++watched.open_count;
  Refresh(buffer.base);
}

void HostWatch::Close(const HostBuffer& buffer) {
  if (const auto found = watched_.find(buffer.base); found != watched_.end()) {
    --found->second.open_count;
    Refresh(buffer.base);
  }
}

void HostWatch::AddCopy(const HostBuffer& buffer, const Access& access,
                        bool guarded) {
  std::vector<Copy>& copies = watched_[buffer.base].copies;
  const VectorClock& clock = timeline_.ClockOf(access.stream);
  std::erase_if(copies, [&](Copy& earlier) {
    const Access& first = earlier.access;
    const bool ordered = first.epoch <= clock[first.stream];
    if ((first.writes || access.writes) &&
        Overlap(first.region, access.region)) {
      if (!ordered) hazards_.ReportOnDevice(first, access, access.stream);
      if (access.writes) earlier.snapshot.clear();
    }
    // The new copy is watched for as long, and in the same way.
    return ordered && buffer.own_pages && first.region == access.region &&
           first.writes == access.writes && earlier.guarded == guarded;
  });
  copies.push_back(
      {access, buffer.base, guarded, timeline_.idle_time(access.stream),
       buffer.own_pages || access.writes ? "" : Snapshot(access.region)});
}

void HostWatch::CompareSnapshot(const Copy& copy) {
  if (!copy.snapshot.empty() && copy.snapshot != Snapshot(copy.access.region))
    hazards_.ReportOnHost(copy.access, "writes", nullptr);
}

void HostWatch::RetireFinished() {
  for (auto next = watched_.begin(); next != watched_.end();) {
    auto& [base, watched] = *next++;
    const size_t retired =
        std::erase_if(watched.copies, [this](const Copy& copy) {
          if (copy.access.epoch > timeline_.host_clock()[copy.access.stream])
            return false;
          CompareSnapshot(copy);
          return true;
        });
    if (retired > 0) Refresh(base);
  }
}

int64_t HostWatch::Free(const void* base, CallSite site) {
  const auto found = watched_.find(base);
  if (found == watched_.end()) return 0;
  int64_t end_time = 0;
  for (const Copy& copy : std::exchange(found->second.copies, {})) {
    if (copy.guarded) {
      end_time = std::max(end_time, copy.end_time);
    } else {
      hazards_.ReportOnHost(copy.access, "frees", site);
    }
  }
  Refresh(base);
  return end_time;
}

void HostWatch::Clear() {
  while (!watched_.empty()) {
    Watched& watched = watched_.begin()->second;
    for (const Copy& copy : watched.copies) CompareSnapshot(copy);
    watched = {watched.buffer};
    Refresh(watched_.begin()->first);
  }
}

bool HostWatch::Conflicts(const Copy& copy, const HostTouch& touch) {
  // A move that began on the page before faults at this one's start, with less
  // of it left.
  const bool may_straddle = AddressOf(touch.address) % PageBytes() == 0 &&
                            touch.address != copy.buffer_base;
  return (touch.writes || copy.access.writes) &&
         Overlap(copy.access.region,
                 {AddressOf(touch.address), may_straddle ? 1 : touch.bytes});
}

const HostWatch::Watched* HostWatch::Containing(const void* address) const {
  const auto after = watched_.upper_bound(address);
  if (after == watched_.begin()) return nullptr;
  const Watched& watched = std::prev(after)->second;
  const bool inside =
      AddressOf(address) < AddressOf(watched.buffer.base) +
                               RoundUp(watched.buffer.bytes, PageBytes());
  return inside && watched.buffer.own_pages ? &watched : nullptr;
}

HostWatch::Touch HostWatch::Classify(const HostTouch& touch) const {
  const Watched* watched = Containing(touch.address);
  if (watched == nullptr) return Touch::kUnwatched;
  return std::ranges::any_of(
             watched->copies,
             [&](const Copy& copy) { return Conflicts(copy, touch); })
             ? Touch::kHazard
             : Touch::kAllowed;
}

void HostWatch::Report(const HostTouch& touch, CallSite site) {
  const Watched* watched = Containing(touch.address);
  if (watched == nullptr) return;
  const void* base = watched->buffer.base;
  std::erase_if(watched_[base].copies, [&](const Copy& copy) {
    if (!Conflicts(copy, touch)) return false;
    hazards_.ReportOnHost(copy.access, touch.writes ? "writes" : "reads", site);
    return true;
  });
  Refresh(base);
}

void HostWatch::OpenPage(const void* address) {
  Protect(AddressOf(address), AddressOf(address) + 1, PROT_READ | PROT_WRITE);
}

void HostWatch::Reprotect(const void* address) {
  if (const Watched* watched = Containing(address))
    Refresh(watched->buffer.base);
}

void HostWatch::Refresh(const void* base) {
  const auto found = watched_.find(base);
  const Watched& watched = found->second;
  if (watched.buffer.own_pages) {
    Protect(AddressOf(base), AddressOf(base) + watched.buffer.bytes,
            PROT_READ | PROT_WRITE);
    // Where a page is under both kinds of copy, the stricter protection comes
    // last.
    for (const bool writes : {false, true}) {
      for (const Copy& copy : watched.copies) {
        if (watched.open_count == 0 && copy.access.writes == writes)
          Protect(copy.access.region.begin, copy.access.region.end(),
                  writes ? PROT_NONE : PROT_READ);
      }
    }
  }
  if (watched.copies.empty() && watched.open_count == 0) watched_.erase(found);
  watched_count_ = watched_.size();
}

}  // namespace accel::sim::internal
