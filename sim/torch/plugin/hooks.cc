#include "accel/sim/torch/plugin/hooks.h"

#include <limits>
#include <map>
#include <memory>
#include <string>

#include "ATen/Context.h"
#include "c10/core/Event.h"
#include "torch/headeronly/version.h"

#include "accel/base/guarded.h"
#include "accel/device/torch/internal/versions.h"
#include "accel/sim/machine/active_machine.h"
#include "accel/sim/torch/operators/front_end.h"
#include "accel/sim/torch/operators/host_buffers.h"
#include "accel/sim/torch/plugin/device_allocator.h"
#include "accel/sim/torch/plugin/generator.h"
#include "accel/sim/torch/plugin/guard.h"
#include "accel/sim/torch/plugin/pinned_allocator.h"
#include "accel/sim/torch/plugin/plugin_operators.h"
#include "accel/sim/torch/plugin/state.h"

namespace accel::sim::internal {
namespace {

struct Ours {
  virtual ~Ours() = default;
};

template <typename Interface, c10::DeviceType kType>
struct Hooks : Interface, Ours {
  static c10::DeviceIndex Count() {
    return static_cast<c10::DeviceIndex>(CountDevices(kType));
  }
  static void Synchronize(c10::DeviceIndex index) {
    SimDevice& device = UseDevice({kType, index});
    ActiveMachine()->streams().Synchronize(device);
  }
  static c10::DeviceIndex Current() {
    return static_cast<c10::DeviceIndex>(CurrentIndex(kType));
  }

  // LibTorch takes the first type that says so for the process's accelerator.
  bool isBuilt() const override {
    const std::shared_ptr<Driver> driver = HoldDriver(kType);
    return driver != nullptr && driver->primary();
  }
  bool isAvailable() const override { return Count() > 0; }
  c10::DeviceIndex deviceCount() const override {
    const std::shared_ptr<Driver> driver = HoldDriver(kType);
    if (driver == nullptr) return 0;
    const auto count = static_cast<c10::DeviceIndex>(driver->devices().size());
    return driver->profile().internal_quirks.hooks_count_devices ? count : 0;
  }
  c10::DeviceIndex getCurrentDevice() const override { return Current(); }

  void init() const override {
    const std::shared_ptr<Driver> driver = HoldDriver(kType);
    TORCH_CHECK(driver != nullptr && !driver->devices().empty(), "No ",
                c10::DeviceTypeName(kType), " devices are available");
    driver->allocator_ready = true;
  }

  bool hasPrimaryContext(c10::DeviceIndex index) const override {
    // LibTorch also asks this on behalf of threads that use no device.
    const std::shared_ptr<Driver> driver = HoldDriver(kType);
    if (driver == nullptr) return false;
    const SimDevice& device = DeviceOf(*driver, {kType, index});
    return device.initialized || !device.driver.profile().reports_contexts;
  }

  bool isPinnedPtr(const void* data) const override { return IsPinned(data); }
  c10::Allocator* getPinnedMemoryAllocator() const override {
    return PinnedAllocator(kType);
  }

  c10::Device getDeviceFromPtr(void* data) const override {
    const std::optional<DeviceMemory> block = FindBlock(data);
    TORCH_CHECK(block,
                "The specified pointer resides on host memory and is not "
                "registered with any device.");
    return TorchDevice(*block->segment.device);
  }

  const at::Generator& getDefaultGenerator(
      c10::DeviceIndex index) const override {
    const std::shared_ptr<Driver> driver = RequireDriver(kType);
    if (!driver->profile().internal_quirks.generator_hook_ignores_index)
      return DefaultGenerator({kType, index});
    int first = -1;
    const int asked = DeviceOf(*driver, {kType, index}).device.index();
    driver->first_generator.compare_exchange_strong(first, asked);
    return DefaultGenerator(
        {kType, static_cast<c10::DeviceIndex>(first == -1 ? asked : first)});
  }
  at::Generator getNewGenerator(c10::DeviceIndex index) const override {
    return NewGenerator({kType, index});
  }
};

struct CudaHooks final : Hooks<at::CUDAHooksInterface, c10::kCUDA> {
  bool hasCUDA() const override { return Count() > 0; }
  bool hasROCM() const override {
    const std::shared_ptr<Driver> driver = HoldDriver(c10::kCUDA);
    return driver != nullptr &&
           driver->profile().mask_dialect == MaskDialect::kRocm;
  }
  int getNumGPUs() const override { return Count(); }
  c10::DeviceIndex current_device() const override { return Current(); }
  void deviceSynchronize(c10::DeviceIndex index) const override {
    Synchronize(index);
  }
  std::string showConfig() const override {
    return "  - CUDA is simulated by accel\n";
  }
};

struct XpuHooks final : Hooks<at::XPUHooksInterface, c10::kXPU> {
  bool hasXPU() const override { return HasDriver(c10::kXPU); }
  c10::DeviceIndex getNumGPUs() const override { return Count(); }
  c10::DeviceIndex current_device() const override { return Current(); }
  void deviceSynchronize(c10::DeviceIndex index) const override {
    Synchronize(index);
  }
  std::string showConfig() const override {
    return "  - XPU is simulated by accel\n";
  }
};

// MPS's hooks know their events by number.
struct MpsEvents {
  uint32_t last_id = 0;
  std::map<uint32_t, std::shared_ptr<c10::Event>> by_id;
};
using LockedMpsEvents = accel::internal::LockedGlobal<MpsEvents>;

std::shared_ptr<c10::Event> MpsEvent(uint32_t id) {
  const LockedMpsEvents events;
  const auto found = events->by_id.find(id);
  TORCH_CHECK(found != events->by_id.end(), "Invalid Event ID: ", id);
  return found->second;
}

c10::Stream MpsStream(int64_t id) {
  return c10::Stream(c10::Stream::UNSAFE, {c10::kMPS, 0}, id);
}

struct MpsHooks final : Hooks<at::MPSHooksInterface, c10::kMPS> {
  static size_t Bytes(AllocatorStats::ByPool AllocatorStats::* counter) {
    SimDevice& device = GetDevice(c10::kMPS);
    return ActiveMachine()->allocators().WithStats(
        device, [counter](const AllocatorStats& stats) {
          return (stats.*counter)[0].current;
        });
  }

  bool hasMPS() const override { return Count() > 0; }
  bool isOnMacOSorNewer(unsigned major, unsigned minor) const override {
    return major < kMacOsRelease || (major == kMacOsRelease && minor == 0);
  }
  c10::Allocator* getMPSDeviceAllocator() const override {
    return AllocatorFor(c10::kMPS);
  }
  void deviceSynchronize() const override { Synchronize(0); }
  // Simulated work is submitted as soon as it is queued.
  void commitStream() const override { UseDevice(c10::kMPS); }
  void emptyCache() const override {
    Driver& driver = GetDriver(c10::kMPS);
    ActiveMachine()->allocators().ReleaseCache(driver);
  }
  size_t getCurrentAllocatedMemory() const override {
    return Bytes(&AllocatorStats::allocated_bytes);
  }
  size_t getDriverAllocatedMemory() const override {
    return Bytes(&AllocatorStats::reserved_bytes);
  }
  size_t getRecommendedMaxMemory() const override {
    return RequireDriver(c10::kMPS)->memory_bytes();
  }
  // Zero lifts the limit.
  void setMemoryFraction(double ratio) const override {
    SimDevice& device = GetDevice(c10::kMPS);
    ActiveMachine()->allocators().SetLimitFactor(
        device, ratio == 0 ? std::numeric_limits<double>::infinity() : ratio);
  }

  uint32_t acquireEvent(bool enable_timing) const override {
    const LockedMpsEvents events;
    events->by_id[++events->last_id] = std::make_shared<c10::Event>(
        c10::kMPS,
        enable_timing ? accel::internal::TimedEventFlag() : c10::EventFlag{});
    return events->last_id;
  }
  void releaseEvent(uint32_t id) const override {
    // The event ends after the lock is released.
    const std::shared_ptr<c10::Event> event = MpsEvent(id);
    LockedMpsEvents()->by_id.erase(id);
  }
#if TORCH_VERSION_MAJOR > 2 || TORCH_VERSION_MINOR >= 16
  void recordEvent(uint32_t id, int64_t stream) const override {
    MpsEvent(id)->record(MpsStream(stream));
  }
  void waitForEvent(uint32_t id, int64_t stream) const override {
    MpsEvent(id)->block(MpsStream(stream));
  }
#else
  void recordEvent(uint32_t id) const override {
    MpsEvent(id)->record(MpsStream(CurrentStreamId(GetDevice(c10::kMPS))));
  }
  void waitForEvent(uint32_t id) const override {
    MpsEvent(id)->block(MpsStream(CurrentStreamId(GetDevice(c10::kMPS))));
  }
#endif
  void synchronizeEvent(uint32_t id) const override {
    MpsEvent(id)->synchronize();
  }
  bool queryEvent(uint32_t id) const override { return MpsEvent(id)->query(); }
  double elapsedTimeOfEvents(uint32_t start, uint32_t end) const override {
    return MpsEvent(start)->elapsedTime(*MpsEvent(end));
  }
};

struct PrivateUseHooks final
    : Hooks<at::PrivateUse1HooksInterface, c10::kPrivateUse1> {
  void resizePrivateUse1Bytes(const c10::Storage& storage,
                              size_t bytes) const override {
    ResizeStorage(storage, bytes);
  }
};

// The creators' parameters differ between LibTorch releases.
template <typename Implementation, typename Registry>
void RegisterUnlessPresent(Registry* registry, const std::string& name) {
  if (!registry->Has(name))
    registry->Register(
        name, [](auto&&...) { return std::make_unique<Implementation>(); });
}

}  // namespace

void RegisterBuiltInHooks() {
  RegisterUnlessPresent<CudaHooks>(at::CUDAHooksRegistry(), "CUDAHooks");
  RegisterUnlessPresent<XpuHooks>(at::XPUHooksRegistry(), "XPUHooks");
  RegisterUnlessPresent<MpsHooks>(at::MPSHooksRegistry(), "MPSHooks");
}

void HideCudaBuild() {
  at::CUDAHooksRegistry()->Register(
      "CUDAHooks", [](auto&&...) { return std::make_unique<CudaHooks>(); },
      c10::REGISTRY_PREFERRED);
  UnregisterGuard(c10::kCUDA);
}

void RegisterPrivateUseHooks() {
  static auto* const hooks = new PrivateUseHooks;
  if (!at::isPrivateUse1HooksRegistered())
    at::RegisterPrivateUse1HooksInterface(hooks);
}

bool HooksAreOurs(c10::DeviceType type) {
  if (type == c10::kPrivateUse1 && !at::isPrivateUse1HooksRegistered())
    return true;
  return dynamic_cast<const Ours*>(
             &at::globalContext().getAcceleratorHooksInterface(type)) !=
         nullptr;
}

}  // namespace accel::sim::internal
