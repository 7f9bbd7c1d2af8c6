#include "accel/sim/shims/cuda/sharing.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <map>
#include <optional>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"

#include "accel/base/locked_global.h"
#include "accel/sim/shims/cuda/address_space.h"
#include "accel/sim/shims/cuda/device.h"
#include "accel/sim/shims/cuda/errors.h"
#include "accel/sim/host/device_pages.h"
#include "accel/sim/host/pages.h"

namespace accel::sim::internal::cuda {

// It has the size of a cudaIpcMemHandle_t.
struct SharedMemory {
  int64_t process;
  int64_t file;
  int64_t offset;
  int64_t bytes;
  int64_t unused[4];
};

namespace {

// The file only grows, so no two segments ever have the same handle.
struct MemoryFile {
  int descriptor = memfd_create("accel", MFD_CLOEXEC);
  int64_t bytes = 0;
  // By each segment's base.
  std::map<const void*, int64_t> offsets;
};
using LockedMemoryFile = accel::internal::LockedGlobal<MemoryFile>;

}  // namespace

void* AllocateShareable(SimDevice& device, int64_t bytes) {
  const LockedMemoryFile file;
  const int64_t offset = file->bytes;
  const int64_t end = offset + RoundUp(bytes, PageBytes());
  void* const base =
      AddSegment(device, Segment::Origin::kAllocated, bytes,
                 ftruncate(file->descriptor, end) == 0
                     ? DevicePages::OfFile(file->descriptor, offset, bytes)
                     : HostIsFull(bytes));
  file->bytes = end;
  file->offsets[base] = offset;
  return base;
}

Segment FreeShareable(void* base) {
  const LockedMemoryFile file;
  const Segment segment = RemoveSegment(base, Segment::Origin::kAllocated);
  fallocate(file->descriptor, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
            file->offsets.extract(base).mapped(),
            RoundUp(segment.end - segment.begin, PageBytes()));
  return segment;
}

extern "C" {

int cudaIpcGetMemHandle(SharedMemory* shared, void* address) {
  return RuntimeCall([&] {
    const std::optional<DeviceMemory> memory = FindDeviceMemory(address);
    Require(memory && memory->segment.origin == Segment::Origin::kAllocated);
    const Segment& segment = memory->segment;
    NoteShared(reinterpret_cast<void*>(segment.begin));
    const LockedMemoryFile file;
    Out(shared) = {getpid(), file->descriptor,
                   file->offsets.at(reinterpret_cast<void*>(segment.begin)),
                   segment.end - segment.begin};
  });
}

int cudaIpcOpenMemHandle(void** memory, SharedMemory shared,
                         unsigned /*flags*/) {
  return RuntimeCall([&] {
    SimDevice& device = StartCurrentDevice();
    Require(memory != nullptr);
    Require(shared.process != getpid(), kInvalidContext);
    const int file = open(
        absl::StrCat("/proc/", shared.process, "/fd/", shared.file).c_str(),
        O_RDWR | O_CLOEXEC);
    Require(file >= 0, kInvalidHandle);
    const absl::Cleanup close_file = [file] { close(file); };
    *memory =
        AddSegment(device, Segment::Origin::kOtherProcess, shared.bytes,
                   DevicePages::OfFile(file, shared.offset, shared.bytes));
  });
}

int cudaIpcCloseMemHandle(void* base) {
  return RuntimeCall(
      [&] { RemoveSegment(base, Segment::Origin::kOtherProcess); });
}

}  // extern "C"

}  // namespace accel::sim::internal::cuda
