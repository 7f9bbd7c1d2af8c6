#include "accel/sim/host/device_pages.h"

#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstring>
#include <iterator>
#include <map>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"

#include "accel/base/guarded.h"
#include "accel/base/text.h"
#include "accel/sim/host/watched_pages.h"

namespace accel::sim::internal {
namespace {

// Past this many, a whole piece is opened, so that mappings do not run out.
constexpr size_t kMostOpenRanges = 256;

struct DeviceAddresses {
  // Null if the address is in none.
  const AddressRange* PieceAround(int64_t address) const {
    const auto after = pieces.upper_bound(address);
    if (after == pieces.begin()) return nullptr;
    const AddressRange& piece = std::prev(after)->second;
    return piece.Contains(address) ? &piece : nullptr;
  }

  // By their first address.
  std::map<int64_t, AddressRange> pieces;
  std::vector<AddressRange> open;
};
using LockedAddresses = accel::internal::LockedGlobal<DeviceAddresses>;

std::atomic<bool> is_any_open = false;

}  // namespace

absl::Status HostIsFull(int64_t bytes) {
  const char* const cause = std::strerror(errno);
  return absl::ResourceExhaustedError(absl::StrCat(
      "the host, not the simulated device, is out of memory: it cannot map ",
      accel::internal::FormatBytes(bytes), " (", cause, ")"));
}

absl::StatusOr<DevicePages::Pointer> DevicePages::Create(int64_t bytes) {
  const int file = memfd_create("accel-device", MFD_CLOEXEC);
  if (file < 0) return HostIsFull(bytes);
  const absl::Cleanup close_file = [file] { close(file); };
  if (ftruncate(file, RoundUp(bytes, PageBytes())) != 0)
    return HostIsFull(bytes);
  return OfFile(file, 0, bytes);
}

absl::StatusOr<DevicePages::Pointer> DevicePages::OfFile(int file,
                                                         int64_t offset,
                                                         int64_t bytes) {
  bytes = RoundUp(bytes, PageBytes());
  void* const base = mmap(nullptr, bytes, PROT_NONE, MAP_SHARED, file, offset);
  if (base == MAP_FAILED) return HostIsFull(bytes);
  void* const alias =
      mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, offset);
  if (alias == MAP_FAILED) {
    munmap(base, bytes);
    return HostIsFull(bytes);
  }
  // A core dump would fill every page of a device that is larger than the host.
  for (void* const mapping : {base, alias})
    madvise(mapping, bytes, MADV_DONTDUMP);
  return Pointer(new DevicePages(static_cast<char*>(base),
                                 static_cast<char*>(alias), bytes));
}

DevicePages::DevicePages(char* base, char* alias, int64_t bytes)
    : base_(base), alias_(alias), bytes_(bytes) {
  AddWatchedPages(base, bytes);
  LockedAddresses()->pieces[AddressOf(base)] = {AddressOf(base),
                                                AddressOf(base) + bytes};
}

DevicePages::~DevicePages() {
  const LockedAddresses addresses;
  const AddressRange piece =
      addresses->pieces.extract(AddressOf(base_)).mapped();
  std::erase_if(addresses->open, [&piece](const AddressRange& range) {
    return piece.Contains(range.begin);
  });
  RemoveWatchedPages(base_, bytes_);
  munmap(base_, bytes_);
  munmap(alias_, bytes_);
}

void DevicePages::Discard(const void* begin, int64_t bytes) const {
  const int64_t start = AddressOf(BytesAt(begin));
  const AddressRange pages{RoundUp(start, PageBytes()),
                           (start + bytes) / PageBytes() * PageBytes()};
  if (!pages.empty() && process_ == getpid())
    madvise(reinterpret_cast<void*>(pages.begin), pages.bytes(), MADV_REMOVE);
}

bool DevicePages::IsClosed(const void* address) {
  const LockedAddresses addresses;
  return addresses->PieceAround(AddressOf(address)) != nullptr &&
         std::ranges::none_of(addresses->open, [&](const AddressRange& range) {
           return range.Contains(AddressOf(address));
         });
}

void DevicePages::Open(AddressRange range) {
  const LockedAddresses addresses;
  const AddressRange* const piece = addresses->PieceAround(range.begin);
  if (piece == nullptr) return;
  range = range.Widened(PageBytes());
  range.end = std::min(range.end, piece->end);
  if (addresses->open.size() >= kMostOpenRanges ||
      !ProtectPages(range, PROT_READ | PROT_WRITE)) {
    range = *piece;
    ProtectPages(range, PROT_READ | PROT_WRITE);
  }
  addresses->open.push_back(range);
  is_any_open = true;
}

void DevicePages::CloseAll() {
  if (!is_any_open.load(std::memory_order_relaxed)) return;
  const LockedAddresses addresses;
  for (const AddressRange& range : addresses->open)
    ProtectPages(range, PROT_NONE);
  addresses->open.clear();
  is_any_open = false;
}

void Poison(char* bytes, int64_t count) {
  std::memset(bytes, 0xFF, std::min<int64_t>(count, 64 << 20));
}

}  // namespace accel::sim::internal
