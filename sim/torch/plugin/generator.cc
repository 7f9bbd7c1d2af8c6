#include "accel/sim/torch/plugin/generator.h"

#include <map>
#include <mutex>
#include <utility>

#include "ATen/CPUGeneratorImpl.h"
#include "c10/core/TensorOptions.h"

#include "accel/base/guarded.h"
#include "accel/sim/torch/operators/front_end.h"
#include "accel/sim/torch/plugin/state.h"

namespace accel::sim::internal {
namespace {

class SimGenerator final : public c10::GeneratorImpl {
 public:
  explicit SimGenerator(c10::Device device)
      : GeneratorImpl(device, c10::DispatchKeySet(c10::computeDispatchKey(
                                  std::nullopt, std::nullopt, device))) {
    set_current_seed(c10::default_rng_seed_val);
  }

  // As on hardware, all 64 bits count, and the numbers are not the CPU's. The
  // CPU's engine reads the low half, so the high half is mixed into that.
  void set_current_seed(uint64_t seed) override {
    const std::lock_guard lock(host_.mutex());
    host_.set_current_seed(Mix(seed));
  }
  uint64_t current_seed() const override { return Mix(host_.current_seed()); }

  uint64_t seed() override {
    set_current_seed(c10::detail::getNonDeterministicRandom(true));
    return current_seed();
  }

  void set_state(const c10::TensorImpl& state) override {
    host_.unsafeGetGeneratorImpl()->set_state(state);
  }
  c10::intrusive_ptr<c10::TensorImpl> get_state() const override {
    return host_.unsafeGetGeneratorImpl()->get_state();
  }
  void set_offset(uint64_t /*offset*/) override {
    TORCH_CHECK_NOT_IMPLEMENTED(false, kNoOffset);
  }
  uint64_t get_offset() const override {
    TORCH_CHECK_NOT_IMPLEMENTED(false, kNoOffset);
  }

  const at::Generator& host() const { return host_; }

 private:
  static constexpr const char* kNoOffset =
      "simulated generators have no Philox offset; use get_state and set_state";

  // This function is its own inverse.
  uint64_t Mix(uint64_t seed) const {
    return seed ^ static_cast<uint32_t>(
                      ((seed >> 32) + static_cast<uint64_t>(device_.type())) *
                      0x9E3779B1);
  }

  GeneratorImpl* clone_impl() const override {
    auto* copy = new SimGenerator(device_);
    copy->host_ = host_.clone();
    return copy;
  }

  at::Generator host_ = at::detail::createCPUGenerator();
};

// A thread that uses only the CPU gets here too, through at::manual_seed.
c10::Device WithIndex(c10::Device device) {
  return TorchDevice(DeviceOf(*RequireDriver(device.type()), device));
}

// Callers keep references to these, so they are reseeded and never removed.
using DefaultGenerators = accel::internal::LockedGlobal<
    std::map<std::pair<c10::DeviceType, int>, at::Generator>>;

}  // namespace

void ResetGenerators() {
  const DefaultGenerators defaults;
  for (auto& [device, generator] : *defaults)
    generator.set_current_seed(c10::default_rng_seed_val);
}

at::Generator NewGenerator(c10::Device device) {
  return at::make_generator<SimGenerator>(WithIndex(device));
}

const at::Generator& DefaultGenerator(c10::Device device) {
  const int index = WithIndex(device).index();
  const DefaultGenerators defaults;
  at::Generator& generator = (*defaults)[{device.type(), index}];
  if (!generator.defined()) generator = NewGenerator(device);
  return generator;
}

at::Generator CpuGeneratorBehind(const at::Generator& on_device) {
  return on_device.get<SimGenerator>()->host();
}

}  // namespace accel::sim::internal
