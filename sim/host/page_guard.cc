#include "accel/sim/host/page_guard.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdio>
#include <vector>

#include "accel/sim/host/watched_pages.h"

namespace accel::sim::internal {
namespace {

constexpr int kUnprotected = PROT_READ | PROT_WRITE;

}  // namespace

int PageGuard::ProtectionFor(const Counts& counts) {
  const auto [no_writes, no_access, open] = counts;
  return open > 0        ? kUnprotected
         : no_access > 0 ? PROT_NONE
         : no_writes > 0 ? PROT_READ
                         : kUnprotected;
}

int PageGuard::ProtectionOf(int64_t page) const {
  const auto found = claims_.find(page);
  return found == claims_.end() ? kUnprotected : ProtectionFor(found->second);
}

void PageGuard::Change(AddressRange range, Claim claim, int amount) {
  if (range.empty() || has_failed_) return;
  range = range.Widened(PageBytes());
  // Of the page before the one in hand.
  int was = ProtectionOf(range.begin - PageBytes());
  int is = was;
  // Pages that have changed to `is`, and that the kernel has yet to hear of.
  AddressRange changed{range.begin, range.begin};
  for (int64_t page = range.begin; page <= range.end; page += PageBytes()) {
    Counts& counts = claims_[page];
    const int before = ProtectionFor(counts);
    if (page < range.end) counts[static_cast<size_t>(claim)] += amount;
    const int after = ProtectionFor(counts);
    if (counts == Counts{}) claims_.erase(page);
    mappings_ += (after != is ? 1 : 0) - (before != was ? 1 : 0);
    if (after == before || after != is) {
      Protect(changed, is);
      changed.begin = after == before ? page + PageBytes() : page;
    }
    changed.end = page + PageBytes();
    was = before;
    is = after;
  }
  if (!has_failed_) return;
  std::fputs(
      "accel: warning: the process has run out of memory mappings, so the "
      "host's accesses to the copies now in flight will not be checked\n",
      stderr);
  Protect(range, kUnprotected);
  OpenAll();
}

void PageGuard::Protect(AddressRange pages, int protection) {
  if (pages.empty()) return;
  has_failed_ |= !ProtectPages(pages, protection);
}

// Opening a whole run of pages at once takes no further mapping.
void PageGuard::OpenAll() {
  std::vector<int64_t> pages;
  pages.reserve(claims_.size());
  for (const auto& [page, counts] : claims_) pages.push_back(page);
  std::ranges::sort(pages);
  AddressRange run;
  for (const int64_t page : pages) {
    if (page != run.end) {
      Protect(run, kUnprotected);
      run.begin = page;
    }
    run.end = page + PageBytes();
  }
  Protect(run, kUnprotected);
  claims_.clear();
}

}  // namespace accel::sim::internal
