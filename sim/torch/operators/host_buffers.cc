#include "accel/sim/torch/operators/host_buffers.h"

#include <algorithm>
#include <optional>
#include <tuple>
#include <utility>

#include "ATen/Parallel.h"
#include "c10/core/CPUAllocator.h"

#include "accel/base/text.h"
#include "accel/sim/host/guardable_memory.h"
#include "accel/sim/host/host_room.h"
#include "accel/sim/host/page_faults.h"
#include "accel/sim/host/pages.h"
#include "accel/sim/host/watched_pages.h"
#include "accel/sim/machine/active_machine.h"
#include "accel/sim/torch/operators/tensor_values.h"

namespace accel::sim::internal {
namespace {

thread_local int64_t scratch_limit = 0;

class PageableAllocator final : public c10::Allocator {
 public:
  static PageableAllocator& Get() {
    static auto* const instance = new PageableAllocator;
    return *instance;
  }

  c10::DataPtr allocate(size_t bytes) override {
    TORCH_CHECK_WITH(
        OutOfMemoryError,
        scratch_limit == 0 || bytes <= static_cast<size_t>(scratch_limit),
        "Simulated device out of memory. Tried to allocate ", bytes, " bytes.");
    if (scratch_limit != 0)
      StopIfHostLacks(static_cast<int64_t>(bytes), Filled::kScratch);
    const bool is_scratch = scratch_limit != 0 || at::in_parallel_region();
    if (!is_scratch && bytes > 0 && bytes < size_t{1} << 50) {
      // Some kernels read a little past a tensor's end, though never into
      // another page. That must not look like a read of the next tensor.
      const auto size = static_cast<int64_t>(bytes);
      if (void* const data = AllocateGuardable(
              std::min(size + 64, RoundUp(size, PageBytes()))))
        return {data, data, &Free, c10::kCPU};
    }
    c10::DataPtr memory = inner_->allocate(bytes);
    std::ignore = memory.compare_exchange_deleter(inner_deleter_, &Free);
    return memory;
  }

  c10::DeleterFnPtr raw_deleter() const override { return &Free; }
  void copy_data(void* target, const void* source,
                 size_t bytes) const override {
    default_copy_data(target, source, bytes);
  }

 private:
  static void Free(void* data) {
    // Memory that the program has pinned itself is watched too.
    if (!IsOnWatchedPage(data) || !FindGuardable(data))
      return Get().inner_deleter_(data);
    if (const auto machine = HoldActiveMachine())
      machine->host_memory().WillFreePageable(data);
    FreeGuardable(data);
  }

  c10::Allocator* const inner_ = c10::GetDefaultCPUAllocator();
  const c10::DeleterFnPtr inner_deleter_ = inner_->raw_deleter();
};

std::optional<HostBuffer> PinnedBuffer(const void* address) {
  const auto machine = HoldActiveMachine();
  if (machine == nullptr) return std::nullopt;
  return machine->host_memory().FindPinned(address);
}

}  // namespace

void InstallPageableAllocator() {
  // A kernel's result is freed once it is on the device, and the next would
  // fault its pages in again. glibc keeps more freed memory once it has seen a
  // large block come and go.
  c10::GetDefaultCPUAllocator()->allocate(31 << 20);
  c10::SetCPUAllocator(&PageableAllocator::Get());
  RecognizeHelperThreads(
      [] { return at::in_parallel_region() && at::get_thread_num() != 0; });
}

DeviceScratchScope::DeviceScratchScope(int64_t limit)
    : outer_limit_(std::exchange(scratch_limit, limit)) {}

DeviceScratchScope::~DeviceScratchScope() { scratch_limit = outer_limit_; }

void StopIfHostLacks(int64_t bytes, Filled filled) {
  if (bytes < 256 << 20 || ValuesAreOff()) return;
  const std::optional<HostRoom> room = ReadHostRoom();
  // Any of the devices' pages that are in use could be this tensor's.
  const int64_t in_use =
      filled == Filled::kOfDevice
          ? ReadBytesField("/proc/self/status", "RssShmem:").value_or(bytes)
          : 0;
  if (room && bytes > in_use && bytes - in_use > room->spare_bytes)
    ActiveMachine()->Stop(OutOfHostRoom(
        *room, "an operator needs " + accel::internal::FormatBytes(bytes)));
}

bool IsPinned(const void* address) { return PinnedBuffer(address).has_value(); }

HostBuffer BufferOf(const c10::Storage& storage) {
  if (const auto guardable = FindGuardable(storage.data())) return *guardable;
  const HostBuffer foreign{
      static_cast<char*>(const_cast<void*>(storage.data())),
      static_cast<int64_t>(storage.nbytes())};
  return PinnedBuffer(storage.data()).value_or(foreign);
}

}  // namespace accel::sim::internal
