#include "accel/sim/torch/cuda/draws.h"

#include <mutex>
#include <optional>
#include <random>

#include "ATen/CPUGeneratorImpl.h"
#include "ATen/cuda/CUDAGeneratorImpl.h"

#include "accel/base/guarded.h"
#include "accel/sim/host/pages.h"
#include "accel/sim/shims/cuda/device.h"
#include "accel/sim/torch/cuda/cuda_front_end.h"

namespace accel::sim::internal {
namespace {

using LastCapturedDraw = accel::internal::LockedGlobal<at::PhiloxCudaState>;

}  // namespace

at::PhiloxCudaState Draw(at::Generator on_device, uint64_t offset) {
  const std::lock_guard lock(on_device.mutex());
  const at::PhiloxCudaState draw =
      on_device.get<at::CUDAGeneratorImpl>()->philox_cuda_state(offset);
  if (draw.captured_) *LastCapturedDraw() = draw;
  return draw;
}

PhiloxDraw Resolve(const at::PhiloxCudaState& draw, c10::Device device) {
  const GpuModel& gpu = cuda::DeviceAt(0).driver.gpu();
  const int threads = gpu.processors * gpu.architecture.threads_per_processor;
  if (!draw.captured_) return {draw.seed_.val, draw.offset_.val, threads};
  const auto read = [device](int64_t* number) {
    return *reinterpret_cast<const uint64_t*>(
        DeviceBytes({number, device}, Contents::kAreRead));
  };
  return {read(draw.seed_.ptr),
          read(draw.offset_.ptr) + draw.offset_intragraph_, threads};
}

at::Generator GeneratorOf(const PhiloxDraw& draw) {
  // The CPU's engine reads only 32 bits. No two offsets of one seed share them.
  uint32_t first = 0;
  std::seed_seq{draw.seed, draw.seed >> 32}.generate(&first, &first + 1);
  return at::detail::createCPUGenerator(first + draw.offset / kOffsetOfOneDraw);
}

void ForgetWritesToGenerator() {
  const at::PhiloxCudaState state = *LastCapturedDraw();
  if (!state.captured_) return;
  Machine& machine = cuda::TheMachine();
  for (const int64_t* number : {state.seed_.ptr, state.offset_.ptr}) {
    const std::optional<DeviceMemory> memory = machine.addresses().Find(number);
    // cudaMallocAsync has written the whole block.
    const bool is_pooled =
        memory && memory->is_block &&
        memory->segment.origin == DeviceSegment::Origin::kPooled;
    const AddressRange range =
        is_pooled ? memory->range
                  : AddressRange{AddressOf(number), AddressOf(number + 1)};
    machine.foreign_allocator().Forget(range.begin, range.end);
  }
}

}  // namespace accel::sim::internal
