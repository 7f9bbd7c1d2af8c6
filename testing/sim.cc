#include "accel/testing/sim.h"

#include <algorithm>
#include <memory>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "accel/backends/default_registry.h"
#include "accel/backends/internal/adapters.h"
#include "accel/backends/internal/discovery.h"
#include "accel/base/guarded.h"
#include "accel/base/status_macros.h"
#include "accel/device/torch/convert.h"
#include "accel/sim/torch/plugin/install.h"
#include "accel/stream/internal/stream_access.h"

namespace accel::sim {
namespace {

absl::StatusOr<std::string> SpecOfTest() {
  if (auto spec = Environment::OfProcess().Get("ACCEL_TEST_MACHINE"))
    return *std::move(spec);
  return absl::FailedPreconditionError(
      "no machine is named: give ScopedMachine a spec, or declare the test "
      "with accel_sim_test");
}

void ForgetDevicesOf(const internal::Machine& machine) {
  for (const auto& driver : machine.drivers())
    accel::internal::ForgetDevices(driver->profile().type);
}

// The back end of a vendor that the user registered outlives the machine, so
// its pools and trackers are freed now.
void DropCachesOfPluggedIn(DeviceType type) {
  if (type <= DeviceType::kMusa) return;
  if (auto* state = DefaultRegistry().internal_table().StateOf(type))
    state->DropCaches();
}

// Code under test may keep a stream in a static variable, so a machine's back
// ends are never destroyed. To bound their number, one is used again after
// kQuarantine more have ended. Until then, its old streams are refused.
struct KeptBackend {
  std::string description;
  std::shared_ptr<accel::internal::BackendState> state;
};
// Oldest first.
using EndedBackends = accel::internal::LockedGlobal<std::vector<KeptBackend>>;

KeptBackend ReuseOrKeep(const std::string& description, Backend backend) {
  constexpr ptrdiff_t kQuarantine = 64;
  const EndedBackends ended;
  const auto quarantined =
      ended->end() - std::min(std::ssize(*ended), kQuarantine);
  const auto old =
      std::find_if(ended->begin(), quarantined, [&](const KeptBackend& each) {
        return each.state->device().type() == backend.device->type() &&
               each.description == description;
      });
  if (old == quarantined)
    return {description, std::make_shared<accel::internal::BackendState>(
                             std::move(backend))};
  KeptBackend reused = std::move(*old);
  ended->erase(old);
  return reused;
}

}  // namespace

struct ScopedMachine::State {
  ~State() {
    // The back ends go first, since they hold pinned buffers and events.
    for (const KeptBackend& backend : backends) {
      backend.state->DropCaches();
      EndedBackends()->push_back(backend);
    }
    overrides.clear();
    for (const auto& driver : machine->drivers())
      DropCachesOfPluggedIn(driver->profile().type);
    if (const absl::Status status = machine->Finish(); !status.ok())
      ADD_FAILURE() << status;
    for (const Hazard& hazard : machine->TakeHazards()) ADD_FAILURE() << hazard;
    internal::StopMachine();
    ForgetDevicesOf(*machine);
  }

  std::shared_ptr<internal::Machine> machine;
  std::vector<KeptBackend> backends;
  std::vector<Registry::ScopedOverride> overrides;
};

absl::StatusOr<std::unique_ptr<ScopedMachine::State>> ScopedMachine::Start(
    std::string_view spec, const MachineOptions& options) {
  // The registry is made before the machine starts, so that it tells CUDA from
  // ROCm by the real LibTorch.
  Registry& registry = DefaultRegistry();
  ACCEL_ASSIGN_OR_RETURN(
      auto machine,
      internal::Machine::Create(spec, options, Environment::OfProcess()));
  ACCEL_RETURN_IF_ERROR(internal::StartMachine(machine));
  std::unique_ptr<State> state(new State{std::move(machine)});
  ForgetDevicesOf(*state->machine);
  internal::PrepareForMoreMachines();
  for (auto& [name, description, backend] :
       accel::internal::BuiltInBackends(registry.environment())) {
    if (state->machine->driver(backend.device->type()) == nullptr) continue;
    state->backends.push_back(
        ReuseOrKeep(std::string(description), std::move(backend)));
    ACCEL_ASSIGN_OR_RETURN(
        Registry::ScopedOverride scoped,
        accel::internal::RegistryAccess::OverrideInScope(
            registry, name, description, state->backends.back().state));
    state->overrides.push_back(std::move(scoped));
  }
  return state;
}

ScopedMachine::ScopedMachine(std::string_view spec,
                             const MachineOptions& options)
    : ScopedMachine(Start(spec, options)) {}

ScopedMachine::ScopedMachine(const MachineOptions& options)
    : ScopedMachine(SpecOfTest().ok() ? Start(*SpecOfTest(), options)
                                      : SpecOfTest().status()) {}

ScopedMachine::ScopedMachine(absl::StatusOr<std::unique_ptr<State>> state) {
  if (!state.ok())
    throw std::runtime_error(std::string(state.status().message()));
  state_ = *std::move(state);
}

absl::StatusOr<std::unique_ptr<ScopedMachine>> ScopedMachine::Create(
    std::string_view spec, const MachineOptions& options) {
  absl::StatusOr<std::unique_ptr<State>> state = Start(spec, options);
  if (!state.ok()) return state.status();
  return std::unique_ptr<ScopedMachine>(new ScopedMachine(std::move(state)));
}

ScopedMachine::~ScopedMachine() = default;

const Profile& ScopedMachine::profile() const {
  return state_->machine->drivers()[0]->profile();
}

Device ScopedMachine::device(int index) const {
  return Device(profile().type, index);
}

c10::Device ScopedMachine::torch_device(int index) const {
  return ToTorch(device(index)).value();
}

std::vector<Hazard> ScopedMachine::TakeHazards() {
  return state_->machine->TakeHazards();
}

absl::Status ScopedMachine::SetFaults(const Faults& faults) {
  return state_->machine->SetFaults(faults);
}

std::vector<Device> ScopedMachine::initialized_devices() const {
  std::vector<Device> devices;
  for (const auto& driver : state_->machine->drivers()) {
    if (!driver->started()) continue;
    for (const auto& device : driver->devices()) {
      if (device->initialized) devices.push_back(device->device);
    }
  }
  return devices;
}

int64_t ScopedMachine::pinned_bytes() const {
  return state_->machine->host_memory().pinned_bytes();
}

VirtualTimes ScopedMachine::times() const {
  return state_->machine->streams().times();
}

VirtualTimes ScopedMachine::times(const Stream& stream) const {
  const Device device = stream.device();
  internal::Driver* driver = state_->machine->driver(device.type());
  if (driver == nullptr || device.index() >= std::ssize(driver->devices()))
    throw std::invalid_argument(
        device.ToString() +
        " is not simulated, so its streams have no virtual times");
  // Emulated streams are names for the one queue.
  const bool emulated = !accel::internal::StreamAccess::BackendOf(stream)
                             .device->capabilities()
                             .Has(Capability::kConcurrentStreams);
  return state_->machine->streams().times(
      {driver->devices()[device.index()].get(),
       emulated ? driver->default_stream() : stream.id()});
}

::testing::Matcher<const Hazard&> IsHazard(HazardKind kind) {
  return ::testing::ResultOf(
      "kind", [](const Hazard& hazard) { return HazardKindName(hazard.kind); },
      HazardKindName(kind));
}

}  // namespace accel::sim
