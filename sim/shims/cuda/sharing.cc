#include "accel/sim/shims/cuda/sharing.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <optional>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"

#include "accel/sim/host/device_pages.h"
#include "accel/sim/host/pages.h"
#include "accel/sim/shims/cuda/device.h"
#include "accel/sim/shims/cuda/errors.h"
#include "accel/sim/shims/cuda/runtime.h"
#include "accel/sim/shims/cuda/segments.h"

namespace accel::sim::internal::cuda {

// It has the size of a cudaIpcMemHandle_t.
struct SharedMemory {
  int64_t process;
  int64_t file;
  int64_t offset;
  int64_t bytes;
  int64_t unused[4];
};

void* AllocateShareable(SimDevice& device, int64_t bytes) {
  const auto file = TheRuntime().memory_file.Lock();
  if (file->descriptor < 0)
    file->descriptor = memfd_create("accel", MFD_CLOEXEC);
  const int64_t offset = file->bytes;
  const int64_t end = offset + RoundUp(bytes, PageBytes());
  void* const base =
      AddSegment(device, Origin::kAllocated, bytes,
                 ftruncate(file->descriptor, end) == 0
                     ? DevicePages::OfFile(file->descriptor, offset, bytes)
                     : HostIsFull(bytes));
  file->bytes = end;
  file->offsets[base] = offset;
  return base;
}

DeviceSegment FreeShareable(void* base) {
  const auto file = TheRuntime().memory_file.Lock();
  const DeviceSegment segment = RemoveSegment(base, Origin::kAllocated);
  fallocate(file->descriptor, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
            file->offsets.extract(base).mapped(),
            RoundUp(segment.end - segment.begin, PageBytes()));
  return segment;
}

extern "C" {

int cudaIpcGetMemHandle(SharedMemory* shared, void* address) {
  return RuntimeCall([&] {
    const std::optional<DeviceMemory> memory =
        TheMachine().addresses().Find(address);
    Require(memory && memory->segment.origin == Origin::kAllocated);
    const DeviceSegment& segment = memory->segment;
    TheMachine().addresses().NoteShared(segment.begin);
    const auto file = TheRuntime().memory_file.Lock();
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
        AddSegment(device, Origin::kOtherProcess, shared.bytes,
                   DevicePages::OfFile(file, shared.offset, shared.bytes));
  });
}

int cudaIpcCloseMemHandle(void* base) {
  return RuntimeCall([&] { RemoveSegment(base, Origin::kOtherProcess); });
}

}  // extern "C"

}  // namespace accel::sim::internal::cuda
