#include "accel/sim/host/snapshot.h"

#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <vector>

#include "absl/functional/function_ref.h"

#include "accel/sim/host/pages.h"

namespace accel::sim::internal {
namespace {

void ForEachUnguardedRun(const HostCopy& copy,
                         absl::FunctionRef<void(AddressRange)> visit) {
  const Region& region = copy.access.region;
  const AddressRange guarded = copy.guarded;
  if (guarded.begin <= region.begin && region.end() <= guarded.end) return;
  region.ForEachRun([&](int64_t begin) {
    const int64_t end = begin + region.run;
    if (guarded.empty()) return visit({begin, end});
    const AddressRange before{begin, std::min(end, guarded.begin)};
    const AddressRange after{std::max(begin, guarded.end), end};
    if (!before.empty()) visit(before);
    if (!after.empty()) visit(after);
  });
}

// The kernel does the reading, since the program may have unmapped the memory.
void AppendMappedBytes(AddressRange run, std::string& bytes) {
  const size_t before = bytes.size(), count = run.bytes();
  bytes.resize(before + count);
  const iovec local{bytes.data() + before, count};
  const iovec remote{reinterpret_cast<void*>(run.begin), count};
  const ssize_t copied = process_vm_readv(getpid(), &local, 1, &remote, 1, 0);
  bytes.resize(before + std::max<ssize_t>(copied, 0));
}

}  // namespace

std::string SnapshotOfUnguarded(const HostCopy& copy, PageGuard& pages) {
  std::string bytes;
  std::vector<AddressRange> opened;
  ForEachUnguardedRun(copy, [&](AddressRange run) {
    for (int64_t page = run.Widened(PageBytes()).begin; page < run.end;
         page += PageBytes()) {
      if (!pages.IsClaimed(reinterpret_cast<void*>(page)) ||
          (!opened.empty() && opened.back().begin == page))
        continue;
      opened.push_back({page, page + PageBytes()});
      pages.Add(opened.back(), PageGuard::Claim::kOpen);
    }
    AppendMappedBytes(run, bytes);
  });
  for (const AddressRange page : opened)
    pages.Remove(page, PageGuard::Claim::kOpen);
  return bytes;
}

}  // namespace accel::sim::internal
