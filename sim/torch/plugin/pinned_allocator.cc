#include "accel/sim/torch/plugin/pinned_allocator.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <memory>

#include "ATen/core/CachingHostAllocator.h"

#include "accel/sim/machine/active_machine.h"
#include "accel/sim/torch/operators/front_end.h"
#include "accel/sim/torch/operators/host_buffers.h"
#include "accel/sim/torch/plugin/state.h"

namespace accel::sim::internal {
namespace {

struct PinnedAllocation {
  std::shared_ptr<Machine> machine;
  void* data;
};

void FreePinned(void* context) {
  const std::unique_ptr<PinnedAllocation> allocation(
      static_cast<PinnedAllocation*>(context));
  allocation->machine->host_memory().FreePinned(allocation->data);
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
    void* data = ValueOrThrow(ActiveMachine()->host_memory().AllocatePinned(
        static_cast<int64_t>(bytes)));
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
    if (const auto machine = HoldActiveMachine())
      machine->host_memory().ReleasePinnedCache();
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

}  // namespace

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

bool IsPinnedAllocation(const c10::DataPtr& memory) {
  return memory.get_deleter() == &FreePinned;
}

}  // namespace accel::sim::internal
