#include "accel/sim/shims/cuda/device.h"

#include <cstdint>
#include <utility>

#include "accel/sim/machine/active_machine.h"
#include "accel/sim/machine/substitutions.h"
#include "accel/sim/shims/cuda/capture.h"
#include "accel/sim/shims/cuda/errors.h"
#include "accel/sim/shims/cuda/idle_run.h"
#include "accel/sim/shims/cuda/runtime.h"

namespace accel::sim::internal::cuda {
namespace {

constinit thread_local int current_device = 0;

Driver& CudaDriver() {
  Driver* const driver = TheMachine().driver(DeviceType::kCuda);
  Require(driver != nullptr, kNoDevice);
  return *driver;
}

Driver& StartDriver() {
  Driver& driver = CudaDriver();
  Require(!driver.forked(), kNotInitialized);
  const bool has_devices = !driver.devices().empty();
  Require(has_devices, driver.mask_repeats() ? kInvalidDevice : kNoDevice);
  return driver;
}

int CountDevices() { return static_cast<int>(StartDriver().devices().size()); }

// Each device has only its primary context, whose handle is its index plus one.
void* ContextOf(const SimDevice& device) {
  return reinterpret_cast<void*>(intptr_t{device.device.index()} + 1);
}

std::pair<int, int> WithCurrent(int peer) {
  return {StartCurrentDevice().device.index(), DeviceAt(peer).device.index()};
}

void SynchronizeCurrentDevice() {
  SimDevice& device = StartCurrentDevice();
  RequireNoStickyError();
  ForbidIfCapturing(device);
  TheMachine().streams().Synchronize(device);
}

}  // namespace

Machine& TheMachine() {
  Require(ActiveMachine() != nullptr, kNoDevice);
  return *ActiveMachine();
}

Runtime& TheRuntime() { return CudaDriver().runtime<Runtime>(); }

SimDevice& DeviceAt(int index) {
  const auto& devices = StartDriver().devices();
  Require(index >= 0 && index < std::ssize(devices), kInvalidDevice);
  return *devices[index];
}

SimDevice& StartDevice(int index) {
  SimDevice& device = DeviceAt(index);
  RequireOk(TheMachine().Use(device));
  return device;
}

SimDevice& StartCurrentDevice() { return StartDevice(current_device); }

void FailDevices(DeviceFailure failure) {
  DeviceFailure none = DeviceFailure::kNone;
  CudaDriver().failure.compare_exchange_strong(none, failure);
}

Error StickyError() noexcept {
  const Machine* const machine = ActiveMachine().get();
  return machine == nullptr
             ? kSuccess
             : static_cast<Error>(machine->drivers()[0]->failure.load(
                   std::memory_order_relaxed));
}

int CurrentDeviceIndex() { return current_device; }

extern "C" {

int cudaDriverGetVersion(int* version) {
  return RuntimeCall([&] { Out(version) = kCudaVersion; });
}
int cudaRuntimeGetVersion(int* version) {
  return RuntimeCall([&] { Out(version) = kCudaVersion; });
}

int cudaGetDeviceCount(int* count) {
  return RuntimeCall([&] {
    Out(count) = 0;
    *count = CountDevices();
  });
}

int cudaGetDevice(int* index) {
  return RuntimeCall(
      [&] { Out(index) = DeviceAt(current_device).device.index(); });
}

int cudaSetDevice(int index) {
  return RuntimeCall(
      [&] { current_device = StartDevice(index).device.index(); });
}

int cudaDeviceSynchronize() {
  if (IdleRun* const run = IdleRun::Current()) run->NoteWait();
  return RuntimeCall(SynchronizeCurrentDevice);
}

int cudaDeviceReset() {
  return RuntimeCall([] {
    NoteReplacement("cudaDeviceReset", "a wait that frees nothing");
    CudaDriver().failure = DeviceFailure::kNone;
    SynchronizeCurrentDevice();
  });
}

// They choose whether a waiting thread spins or sleeps, and the like.
int cudaSetDeviceFlags(unsigned flags) {
  return RuntimeCall([&] {
    Require(flags <= 0xFF);
    TheRuntime().device_flags = flags;
  });
}
int cudaGetDeviceFlags(unsigned* flags) {
  constexpr unsigned kMapsHostMemory = 8;
  return RuntimeCall(
      [&] { Out(flags) = TheRuntime().device_flags | kMapsHostMemory; });
}

int cudaDeviceCanAccessPeer(int* can, int index, int peer) {
  return RuntimeCall([&] {
    Out(can) = &DeviceAt(index) != &DeviceAt(peer) &&
               CudaDriver().gpu().has_peer_access;
  });
}

int cudaDeviceEnablePeerAccess(int peer, unsigned flags) {
  return RuntimeCall([&] {
    Require(flags == 0);
    const std::pair<int, int> pair = WithCurrent(peer);
    Require(peer != current_device && CudaDriver().gpu().has_peer_access,
            kPeerAccessUnsupported);
    Require(TheRuntime().enabled_peers.Lock()->insert(pair).second,
            kPeerAlreadyEnabled);
  });
}

int cudaDeviceDisablePeerAccess(int peer) {
  return RuntimeCall([&] {
    const std::pair<int, int> pair = WithCurrent(peer);
    Require(TheRuntime().enabled_peers.Lock()->erase(pair) > 0,
            kPeerNotEnabled);
  });
}

// On hardware too, these only start the device unless a profiler is attached.
int cudaProfilerStart() {
  return RuntimeCall([] { StartCurrentDevice(); });
}
int cudaProfilerStop() {
  return RuntimeCall([] { StartCurrentDevice(); });
}

int cuInit(unsigned flags) {
  return DriverCall([&] {
    Require(flags == 0);
    StartDriver();
  });
}

int cuDriverGetVersion(int* version) {
  return DriverCall([&] { Out(version) = kCudaVersion; });
}

int cuDeviceGetCount(int* count) {
  return DriverCall([&] { Out(count) = CountDevices(); });
}

int cuDeviceGet(int* device, int index) {
  return DriverCall([&] { Out(device) = DeviceAt(index).device.index(); });
}

int cuDevicePrimaryCtxGetState(int index, unsigned* flags, int* active) {
  return DriverCall([&] {
    Out(flags) = 0;
    Out(active) = DeviceAt(index).initialized;
  });
}

int cuDevicePrimaryCtxRetain(void** context, int index) {
  return DriverCall([&] { Out(context) = ContextOf(StartDevice(index)); });
}

int cuCtxGetCurrent(void** context) {
  return DriverCall([&] {
    const SimDevice& device = DeviceAt(current_device);
    Out(context) = device.initialized ? ContextOf(device) : nullptr;
  });
}

int cuCtxSetCurrent(void* context) {
  return DriverCall([&] {
    const intptr_t number = reinterpret_cast<intptr_t>(context);
    Require(number >= 0 && number <= CountDevices(), kInvalidContext);
    current_device = number == 0 ? 0 : static_cast<int>(number) - 1;
  });
}

int cuCtxGetDevice(int* index) {
  return DriverCall([&] {
    Require(DeviceAt(current_device).initialized, kInvalidContext);
    Out(index) = current_device;
  });
}

int cuCtxSynchronize() { return DriverCall(SynchronizeCurrentDevice); }

}  // extern "C"

}  // namespace accel::sim::internal::cuda
