#include "accel/sim/c10/host_memory.h"

#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <utility>

#include "ATen/Parallel.h"
#include "ATen/core/CachingHostAllocator.h"
#include "c10/core/CPUAllocator.h"

#include "accel/base/fork_safe_mutex.h"
#include "accel/sim/c10/state.h"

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
    void* data = nullptr;
    const bool watchable = scratch_limit == 0 && bytes > 0 &&
                           bytes < size_t{1} << 50 && IsSimulating() &&
                           !at::in_parallel_region();
    if (!watchable || posix_memalign(&data, PageBytes(),
                                     RoundUp(static_cast<int64_t>(bytes),
                                             PageBytes())) != 0) {
      c10::DataPtr memory = inner_->allocate(bytes);
      std::ignore = memory.compare_exchange_deleter(inner_deleter_, &Free);
      return memory;
    }
    const std::lock_guard lock(mutex_);
    sizes_[data] = static_cast<int64_t>(bytes);
    return {data, data, &Free, c10::kCPU};
  }

  c10::DeleterFnPtr raw_deleter() const override { return &Free; }
  void copy_data(void* target, const void* source,
                 size_t bytes) const override {
    default_copy_data(target, source, bytes);
  }

  std::optional<HostBuffer> Containing(const void* address) {
    const std::lock_guard lock(mutex_);
    const auto after = sizes_.upper_bound(const_cast<void*>(address));
    if (after == sizes_.begin()) return std::nullopt;
    const auto& [base, bytes] = *std::prev(after);
    if (address >= static_cast<char*>(base) + bytes) return std::nullopt;
    return HostBuffer{static_cast<char*>(base), bytes, /*own_pages=*/true};
  }

 private:
  bool Forget(void* data) {
    if (reinterpret_cast<uintptr_t>(data) % PageBytes() != 0) return false;
    const std::lock_guard lock(mutex_);
    return sizes_.erase(data) > 0;
  }

  static void Free(void* data) {
    if (!Get().Forget(data)) return Get().inner_deleter_(data);
    if (const auto machine = HoldActiveMachine()) machine->FreePageable(data);
    std::free(data);
  }

  c10::Allocator* const inner_ = c10::GetDefaultCPUAllocator();
  const c10::DeleterFnPtr inner_deleter_ = inner_->raw_deleter();
  accel::internal::ForkSafeMutex mutex_;
  std::map<void*, int64_t> sizes_;
};

struct PinnedAllocation {
  std::shared_ptr<Machine> machine;
  void* data;
};

void FreePinned(void* context) {
  const std::unique_ptr<PinnedAllocation> allocation(
      static_cast<PinnedAllocation*>(context));
  allocation->machine->FreePinned(allocation->data);
}

class SimHostAllocator final : public at::HostAllocator {
 public:
  explicit SimHostAllocator(c10::DeviceType type) : type_(type) {}

  c10::DataPtr allocate(size_t bytes) override {
    Driver& driver = GetDriver(type_);
    TORCH_CHECK(driver.profile().has_pinned_memory, "this release of ",
                driver.profile().name, " has no pinned CPU memory");
    if (bytes == 0) return {};
    // Pinning borrows any context that there is, and otherwise makes one.
    const auto& devices = driver.devices();
    if (std::ranges::none_of(devices, [](const auto& device) {
          return device->initialized.load();
        }))
      UseDevice(type_);
    void* data = ValueOrThrow(
        ActiveMachine()->AllocatePinned(static_cast<int64_t>(bytes)));
    return {data, new PinnedAllocation{ActiveMachine(), data}, &FreePinned,
            c10::kCPU};
  }

  void copy_data(void* target, const void* source,
                 size_t bytes) const override {
    std::memcpy(target, source, bytes);
  }

  // The machine notes each copy itself, so this only says whose the memory is.
  bool record_event(void* data, void* /*context*/,
                    c10::Stream /*stream*/) override {
    return IsPinned(data);
  }

  void empty_cache() override {
    if (ActiveMachine() != nullptr)
      ActiveMachine()->WithPinned(
          [](PinnedCache& cache) { cache.ReleaseCache(); });
  }

  at::HostStats get_stats() override {
    TORCH_CHECK_NOT_IMPLEMENTED(false, kNoStats);
  }
  void reset_accumulated_stats() override {
    TORCH_CHECK_NOT_IMPLEMENTED(false, kNoStats);
  }
  void reset_peak_stats() override {
    TORCH_CHECK_NOT_IMPLEMENTED(false, kNoStats);
  }

 private:
  static constexpr const char* kNoStats =
      "the simulator keeps no host allocator statistics; use "
      "ScopedMachine::pinned_bytes";

  const c10::DeviceType type_;
};

std::optional<HostBuffer> PinnedBuffer(const void* address) {
  const auto machine = HoldActiveMachine();
  if (machine == nullptr) return std::nullopt;
  return machine->WithPinned([address](const PinnedCache& cache) {
    return cache.Containing(address);
  });
}

}  // namespace

void InstallPageableAllocator() {
  c10::SetCPUAllocator(&PageableAllocator::Get());
}

DeviceScratchScope::DeviceScratchScope(int64_t limit)
    : outer_limit_(std::exchange(scratch_limit, limit)) {}

DeviceScratchScope::~DeviceScratchScope() { scratch_limit = outer_limit_; }

c10::Allocator* PinnedAllocator(c10::DeviceType type) {
  static auto* const allocators = [] {
    auto* all = new std::map<c10::DeviceType, SimHostAllocator>;
    for (const c10::DeviceType each :
         {c10::kCUDA, c10::kXPU, c10::kMPS, c10::kPrivateUse1})
      all->try_emplace(each, each);
    return all;
  }();
  SimHostAllocator* allocator = &allocators->at(type);
  if (at::getHostAllocator(type) != allocator)
    at::setHostAllocator(type, allocator);
  return allocator;
}

bool IsPinned(const void* address) { return PinnedBuffer(address).has_value(); }

bool OwnsPinnedMemory(const c10::Storage& storage) {
  return storage.data_ptr().get_deleter() == &FreePinned;
}

HostBuffer BufferOf(const c10::Storage& storage) {
  if (const std::optional<HostBuffer> pinned = PinnedBuffer(storage.data()))
    return *pinned;
  const HostBuffer foreign{
      static_cast<char*>(const_cast<void*>(storage.data())),
      static_cast<int64_t>(storage.nbytes())};
  return PageableAllocator::Get().Containing(storage.data()).value_or(foreign);
}

}  // namespace accel::sim::internal
