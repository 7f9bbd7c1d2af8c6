#include "accel/backends/internal/cpu_tracking.h"

#include <limits>

#include "c10/core/CPUAllocator.h"

#include "accel/base/fork_safe_mutex.h"

namespace accel::internal {
namespace {

// Sizes are kept beside the memory, not in it, because LibTorch may hand this
// allocator's deleter a pointer from the one that it replaced.
class CountingAllocator final : public c10::Allocator {
 public:
  static AllocationCounter* Install() {
    c10::Allocator* inner = c10::GetAllocator(c10::kCPU);
    if (inner->raw_deleter() == nullptr) return nullptr;
    instance = new CountingAllocator(inner);
    ForkSafeMutex::AlsoHoldAcrossForks([] { instance->counter_.lock(); },
                                       [] { instance->counter_.unlock(); });
    c10::SetCPUAllocator(instance, std::numeric_limits<uint8_t>::max());
    return &instance->counter_;
  }

  c10::DataPtr allocate(size_t bytes) override {
    c10::DataPtr memory = inner_->allocate(bytes);
    if (memory && memory.compare_exchange_deleter(inner_deleter_, &Free))
      counter_.Allocated(memory.get(), static_cast<int64_t>(bytes));
    return memory;
  }

  c10::DeleterFnPtr raw_deleter() const override { return &Free; }

  void copy_data(void* target, const void* source,
                 size_t bytes) const override {
    inner_->copy_data(target, source, bytes);
  }

 private:
  explicit CountingAllocator(c10::Allocator* inner)
      : inner_(inner), inner_deleter_(inner->raw_deleter()) {}

  static void Free(void* pointer) {
    instance->counter_.Freed(pointer);
    instance->inner_deleter_(pointer);
  }

  // Never destroyed: tensors may be freed while the process exits.
  static inline CountingAllocator* instance = nullptr;
  AllocationCounter counter_;
  c10::Allocator* const inner_;
  const c10::DeleterFnPtr inner_deleter_;
};

}  // namespace

AllocationCounter* TrackCpuAllocations() {
  static AllocationCounter* const counter = CountingAllocator::Install();
  return counter;
}

}  // namespace accel::internal
