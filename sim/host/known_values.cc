#include "accel/sim/host/known_values.h"

#include <sys/mman.h>

#include <cstring>
#include <iterator>
#include <map>

#include "accel/base/locked_global.h"
#include "accel/sim/host/device_pages.h"
#include "accel/sim/host/pages.h"

namespace accel::sim::internal {
namespace {

struct UnknownRanges {
  // Each one's end, by its beginning. None overlap.
  std::map<int64_t, int64_t> ends;

  auto FirstEndingAfter(int64_t address) {
    const auto after = ends.upper_bound(address);
    return after != ends.begin() && std::prev(after)->second > address
               ? std::prev(after)
               : after;
  }
};
using LockedUnknownRanges = accel::internal::LockedGlobal<UnknownRanges>;

void Zero(char* bytes, int64_t count) {
  const int64_t head =
      RoundUp(AddressOf(bytes), PageBytes()) - AddressOf(bytes);
  const int64_t whole = (count - head) / PageBytes() * PageBytes();
  if (whole <= 0) {
    std::memset(bytes, 0, count);
    return;
  }
  std::memset(bytes, 0, head);
  madvise(bytes + head, whole, MADV_REMOVE);
  std::memset(bytes + head + whole, 0, count - head - whole);
}

bool CouldBeKnown(int64_t count) {
  return count <= kMostKnownElements * int64_t{sizeof(int64_t)};
}

}  // namespace

constinit bool values_are_off = false;

bool AreKnown(const char* bytes, int64_t count) {
  const LockedUnknownRanges unknown;
  const auto first = unknown->FirstEndingAfter(AddressOf(bytes));
  return count == 0 || first == unknown->ends.end() ||
         first->first >= AddressOf(bytes) + count;
}

void SetKnown(const char* bytes, int64_t count, bool known) {
  if (count == 0) return;
  const int64_t begin = AddressOf(bytes), end = begin + count;
  const LockedUnknownRanges unknown;
  std::map<int64_t, int64_t>& ends = unknown->ends;
  for (auto range = unknown->FirstEndingAfter(begin);
       range != ends.end() && range->first < end;) {
    const auto [old_begin, old_end] = *range;
    range = ends.erase(range);
    if (old_begin < begin) ends[old_begin] = begin;
    if (old_end > end) ends[end] = old_end;
  }
  if (!known) ends[begin] = end;
}

void ForgetValues(char* bytes, int64_t count) {
  Zero(bytes, count);
  SetKnown(bytes, count, false);
}

void PrepareDeviceBytes(char* bytes, int64_t count) {
  if (!values_are_off) return Poison(bytes, count);
  Zero(bytes, count);
  SetKnown(bytes, count, true);
}

void CopyToDeviceBytes(char* target, const char* source, int64_t count,
                       Source where) {
  if (values_are_off) {
    if (!CouldBeKnown(count) ||
        (where == Source::kDevice && !AreKnown(source, count)))
      return ForgetValues(target, count);
    SetKnown(target, count, true);
  }
  std::memmove(target, source, count);
}

void FillDeviceBytes(char* target, int value, int64_t count) {
  if (values_are_off) {
    if (!CouldBeKnown(count)) return ForgetValues(target, count);
    SetKnown(target, count, true);
  }
  std::memset(target, value, count);
}

}  // namespace accel::sim::internal
