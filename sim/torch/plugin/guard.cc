#include "accel/sim/torch/plugin/guard.h"

#include <atomic>
#include <map>
#include <memory>

#include "c10/core/impl/DeviceGuardImplInterface.h"
#include "torch/headeronly/version.h"

#include "accel/sim/host/pages.h"
#include "accel/sim/machine/active_machine.h"
#include "accel/sim/torch/operators/front_end.h"
#include "accel/sim/torch/operators/refusals.h"
#include "accel/sim/torch/plugin/device_allocator.h"
#include "accel/sim/torch/plugin/gpu_trace.h"
#include "accel/sim/torch/plugin/state.h"

namespace accel::sim::internal {
namespace {

thread_local bool claim_most_devices = false;

struct SimEvent {
  std::weak_ptr<Machine> machine;
  c10::Device device;
  RecordedEvent recorded;
  std::atomic<bool> waited_for = false;
};

Streams& ActiveStreams() { return ActiveMachine()->streams(); }

// An event of a machine that has ended counts as done.
bool IsStale(const SimEvent& event) {
  return event.machine.owner_before(ActiveMachine()) ||
         ActiveMachine().owner_before(event.machine);
}

class Guard final : public c10::impl::DeviceGuardImplInterface {
 public:
  explicit Guard(c10::DeviceType type) : type_(type) {}

  c10::DeviceType type() const override { return type_; }

  c10::DeviceIndex deviceCount() const noexcept override {
    if (claim_most_devices) return kMaxDeviceIndex;
    return static_cast<c10::DeviceIndex>(CountDevices(type_));
  }

  c10::Device getDevice() const override {
    return {type_, static_cast<c10::DeviceIndex>(CurrentIndex(type_))};
  }

  c10::Device exchangeDevice(c10::Device device) const override {
    const c10::Device before = getDevice();
    setDevice(device);
    return before;
  }

  // Moving to a device creates its context; going back with the unchecked call
  // does not.
  void setDevice(c10::Device device) const override {
    if (device.index() == CurrentIndex(type_)) return;
    // Autograd cannot survive an error here, so a fault waits for the next
    // operator.
    SimDevice& found = GetDevice(device);
    if (found.driver.profile().internal_quirks.starts_when_made_current)
      ActiveMachine()->Use(found).IgnoreError();
    CurrentIndex(type_) = found.device.index();
  }

  void uncheckedSetDevice(c10::Device device) const noexcept override {
    if (device.has_index())
      CurrentIndex(type_) = static_cast<unsigned char>(device.index());
  }

  c10::Stream getStream(c10::Device device) const override {
    const SimDevice& found = GetDevice(device);
    return Named(found, CurrentStreamId(found));
  }

  c10::Stream getDefaultStream(c10::Device device) const override {
    const SimDevice& found = GetDevice(device);
    TORCH_CHECK(found.driver.profile().has_default_stream,
                "Backend doesn't support acquiring a default stream.");
    return Named(found, found.driver.default_stream());
  }

  c10::Stream getNewStream(c10::Device device, int priority) const override {
    SimDevice& found = UseDevice(device);
    return Named(found, ValueOrThrow(ActiveStreams().New(found, priority)));
  }

  c10::Stream getStreamFromGlobalPool(c10::Device device,
                                      bool high_priority) const override {
    TORCH_CHECK(profile().pool_streams > 0 && type_ != c10::kMPS,
                "Backend doesn't support acquiring a stream from pool.");
    return getNewStream(device,
                        high_priority ? profile().most_urgent_priority : 0);
  }

#if TORCH_VERSION_MAJOR > 2 || TORCH_VERSION_MINOR >= 11
  void* getStreamNativeHandle(c10::Stream stream) const override {
    TORCH_CHECK(type_ != c10::kMPS,
                "Backend doesn't support getting stream native handle.");
    return reinterpret_cast<void*>(NativeHandleOf(stream));
  }
#endif

  c10::Stream exchangeStream(c10::Stream stream) const override {
    // Guards that outlive the machine call this from their destructors.
    if (!HasDriver(type_)) return stream;
    const SimDevice& device = GetDevice(stream.device());
    TORCH_CHECK(device.driver.IsStream(stream.id()), "Unrecognized stream ",
                stream);
    const c10::Stream before = Named(device, CurrentStreamId(device));
    SetCurrentStreamId(device, stream.id());
    return before;
  }

  bool queryStream(const c10::Stream& stream) const override {
    TORCH_CHECK(
        profile().pool_streams > 0 && profile().internal_quirks.queries_streams,
        "Backend doesn't support querying streams.");
    return ActiveStreams().Query(ActiveStreams().Record(UseStream(stream)));
  }

  void synchronizeStream(const c10::Stream& stream) const override {
    TORCH_CHECK(profile().pool_streams > 0 &&
                    profile().internal_quirks.synchronizes_streams,
                "Backend doesn't support synchronizing streams.");
    TraceForPython<&GpuTrace::trace_gpu_stream_synchronization>(
        type_, NativeHandleOf(stream));
    ActiveStreams().Synchronize(UseStream(stream));
  }

  void synchronizeDevice(c10::DeviceIndex index) const override {
    TORCH_CHECK(profile().has_device_sync,
                "Backend doesn't support synchronizing all streams on device.");
    SimDevice& device = UseDevice({type_, index});
    TraceForPython<&GpuTrace::trace_gpu_device_synchronization>(type_);
    ActiveStreams().Synchronize(device);
  }

  void record(void** handle, const c10::Stream& stream, c10::DeviceIndex index,
              c10::EventFlag /*flag*/) const override {
    TORCH_CHECK(index == -1 || index == stream.device_index(),
                "Event device index ", static_cast<int>(index),
                " does not match recording stream's device index ",
                static_cast<int>(stream.device_index()), ".");
    const StreamRef where = UseStream(stream);
    StartCurrentDevice();
    if (*handle == nullptr) {
      *handle = new SimEvent{{}, stream.device()};
      TraceForPython<&GpuTrace::trace_gpu_event_creation>(type_,
                                                          AddressOf(*handle));
    }
    TraceForPython<&GpuTrace::trace_gpu_event_record>(type_, AddressOf(*handle),
                                                      NativeHandleOf(stream));
    auto& event = *static_cast<SimEvent*>(*handle);
    if (IsStale(event)) event.machine = ActiveMachine();
    event.recorded = ActiveStreams().Record(where);
    event.waited_for.store(false, std::memory_order_relaxed);
  }

  void block(void* handle, const c10::Stream& stream) const override {
    const auto& event = *static_cast<const SimEvent*>(handle);
    if (IsStale(event)) return;
    StartCurrentDevice();
    TraceForPython<&GpuTrace::trace_gpu_event_wait>(type_, AddressOf(handle),
                                                    NativeHandleOf(stream));
    ActiveStreams().Wait(UseStream(stream), event.recorded);
  }

  bool queryEvent(void* handle) const override {
    const auto& event = *static_cast<const SimEvent*>(handle);
    if (IsStale(event)) return true;
    UseDevice(event.device);
    StartCurrentDevice();
    return ActiveStreams().Query(event.recorded);
  }

  void synchronizeEvent(void* handle) const override {
    auto& event = *static_cast<SimEvent*>(handle);
    if (IsStale(event)) return;
    UseDevice(event.device);
    StartCurrentDevice();
    TraceForPython<&GpuTrace::trace_gpu_event_synchronization>(
        type_, AddressOf(handle));
    ActiveStreams().Synchronize(event.recorded);
    event.waited_for = true;
  }

  double elapsedTime(void* start, void* end,
                     c10::DeviceIndex /*index*/) const override {
    const auto& first = *static_cast<const SimEvent*>(start);
    const auto& last = *static_cast<const SimEvent*>(end);
    TORCH_CHECK(first.device == last.device,
                "Both events must be recorded on the same device.");
    TORCH_CHECK(
        !profile().internal_quirks.elapsed_time_hangs || !last.waited_for,
        "on hardware this can hang: elapsedTime after synchronize() on "
        "the end event; synchronize the device instead");
    if (!IsStale(last)) {
      StartCurrentDevice();
      ActiveStreams().Synchronize(last.recorded);
    }
    return static_cast<double>(last.recorded.timestamp.time -
                               first.recorded.timestamp.time) /
           1e6;
  }

  void destroyEvent(void* handle,
                    c10::DeviceIndex /*index*/) const noexcept override {
    const std::unique_ptr<SimEvent> event(static_cast<SimEvent*>(handle));
    if (event == nullptr) return;
    TraceForPython<&GpuTrace::trace_gpu_event_deletion>(type_,
                                                        AddressOf(handle));
    // Any thread may destroy an event, even while its machine ends.
    if (const auto machine = event->machine.lock();
        machine != nullptr && machine == HoldActiveMachine())
      StartCurrentDevice(*machine);
  }

  void recordDataPtrOnStream(const c10::DataPtr& memory,
                             const c10::Stream& stream) const override {
    RecordOnStream(memory, stream);
  }

  c10::DeviceCapability getDeviceCapability(
      c10::Device /*device*/) const override {
    TORCH_CHECK(type_ == c10::kXPU || type_ == c10::kMPS,
                "Backend doesn't support getting device capabilities.");
    c10::DeviceCapability capability;
    for (size_t i = 0; i < c10::NUMBER_OF_DEVICE_CAPABILITIES; ++i) {
      const auto type = static_cast<c10::ScalarType>(i);
      if ((type_ == c10::kMPS && !MpsHas(type)) ||
          (profile().internal_quirks.lacks_float64_kernels &&
           c10::toRealValueType(type) == c10::kDouble))
        capability.capability_data.capability_bits &= ~(1ULL << i);
    }
    return capability;
  }

 private:
  const Profile& profile() const { return GetDriver(type_).profile(); }

  // CUDA's guard calls the runtime on the current device, or goes back to it
  // with the call that creates a context.
  void StartCurrentDevice(Machine& machine = *ActiveMachine()) const {
    if (type_ != c10::kCUDA) return;
    const auto& devices = machine.driver(DeviceType::kCuda)->devices();
    if (const int index = CurrentIndex(type_); index < std::ssize(devices))
      machine.Use(*devices[index]).IgnoreError();
  }

  c10::Stream Named(const SimDevice& device, int64_t id) const {
    return c10::Stream(
        c10::Stream::UNSAFE,
        {type_, static_cast<c10::DeviceIndex>(device.device.index())}, id);
  }

  const c10::DeviceType type_;
};

}  // namespace

void RegisterGuard(c10::DeviceType type) {
  // Events hold on to their guard, so guards are never destroyed.
  static auto* const guards = new std::map<c10::DeviceType, Guard>;
  const c10::impl::DeviceGuardImplRegistrar registrar(
      type, &guards->try_emplace(type, type).first->second);
}

void UnregisterGuard(c10::DeviceType type) {
  const c10::impl::DeviceGuardImplRegistrar registrar(type, nullptr);
}

void WithMostDevices(void (*start_autograd)()) {
  claim_most_devices = true;
  start_autograd();
  claim_most_devices = false;
}

}  // namespace accel::sim::internal
