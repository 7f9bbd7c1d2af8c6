#include "accel/sim/c10/state.h"

#include <array>
#include <atomic>
#include <utility>

#include "accel/base/fork_safe_mutex.h"
#include "accel/device/torch/convert.h"

namespace accel::sim::internal {
namespace {

using accel::internal::TorchType;

constexpr size_t kSlots = 4;

size_t SlotOf(c10::DeviceType type) {
  return type == c10::kCUDA  ? 0
         : type == c10::kXPU ? 1
         : type == c10::kMPS ? 2
                             : 3;
}

// Never destroyed: tensors may be freed while the process exits.
std::shared_ptr<Machine>& Active() {
  static auto* const machine = new std::shared_ptr<Machine>;
  return *machine;
}

accel::internal::ForkSafeMutex& ActiveMutex() {
  static auto* const mutex = new accel::internal::ForkSafeMutex;
  return *mutex;
}

std::atomic<bool> simulating = false;
std::array<std::atomic<Driver*>, kSlots> drivers;
std::atomic<int> machines_started = 0;

struct ThreadState {
  int machine = 0;
  std::array<int, kSlots> device{};
  // Relative to the default stream, so that zero is the start.
  std::array<std::array<int16_t, kMaxDeviceIndex + 1>, kSlots> stream{};
};

ThreadState& ThisThread() {
  constinit thread_local ThreadState state;
  if (const int machine = machines_started.load(std::memory_order_relaxed);
      state.machine != machine)
    state = {machine};
  return state;
}

int16_t& StreamOffset(const SimDevice& device) {
  return ThisThread()
      .stream[SlotOf(TorchType(device.device.type()))][device.device.index()];
}

}  // namespace

void SetActiveMachine(std::shared_ptr<Machine> machine) {
  for (auto& driver : drivers) driver = nullptr;
  simulating = machine != nullptr;
  {
    const std::lock_guard lock(ActiveMutex());
    Active().swap(machine);
  }
  if (Active() == nullptr) return;
  ++machines_started;
  for (const auto& driver : Active()->drivers())
    drivers[SlotOf(TorchType(driver->profile().type))] = driver.get();
}

const std::shared_ptr<Machine>& ActiveMachine() { return Active(); }

bool IsSimulating() { return simulating.load(std::memory_order_relaxed); }

std::shared_ptr<Machine> HoldActiveMachine() {
  const std::lock_guard lock(ActiveMutex());
  return Active();
}

Driver* FindDriver(c10::DeviceType type) {
  const size_t slot = SlotOf(type);
  return slot < 3 || type == c10::kPrivateUse1
             ? drivers[slot].load(std::memory_order_acquire)
             : nullptr;
}

Driver& GetDriver(c10::DeviceType type) {
  Driver* driver = FindDriver(type);
  TORCH_CHECK(driver != nullptr, "no simulated machine with ", type,
              " devices is running");
  return *driver;
}

SimDevice& GetDevice(c10::Device device) {
  const auto& devices = GetDriver(device.type()).devices();
  const int index =
      device.index() == -1 ? CurrentIndex(device.type()) : device.index();
  TORCH_CHECK(index >= 0 && index < std::ssize(devices),
              c10::DeviceTypeName(device.type()),
              " error: invalid device ordinal ", index, "; ", devices.size(),
              " visible");
  return *devices[index];
}

SimDevice& UseDevice(c10::Device device) {
  SimDevice& found = GetDevice(device);
  ThrowIfError(Active()->Use(found));
  return found;
}

StreamRef UseStream(c10::Stream stream) {
  SimDevice& device = UseDevice(stream.device());
  TORCH_CHECK(device.driver.IsStream(stream.id()), "Unrecognized stream ",
              stream);
  return {&device, stream.id()};
}

int& CurrentIndex(c10::DeviceType type) {
  return ThisThread().device[SlotOf(type)];
}

int64_t CurrentStreamId(const SimDevice& device) {
  return device.driver.default_stream() + StreamOffset(device);
}

void SetCurrentStreamId(const SimDevice& device, int64_t id) {
  StreamOffset(device) =
      static_cast<int16_t>(id - device.driver.default_stream());
}

void WaitFor(StreamRef stream) { Active()->HostWait(Active()->Record(stream)); }

c10::Device TorchDevice(const SimDevice& device) {
  return {TorchType(device.device.type()),
          static_cast<c10::DeviceIndex>(device.device.index())};
}

void ThrowIfError(const absl::Status& status) {
  TORCH_CHECK_WITH(OutOfMemoryError, !absl::IsResourceExhausted(status),
                   status.message());
  TORCH_CHECK(status.ok(), status.message());
}

}  // namespace accel::sim::internal
