#include "accel/sim/torch/operators/undo_log.h"

#include <mutex>

#include "accel/sim/host/pages.h"
#include "accel/sim/torch/operators/tensors.h"

namespace accel::sim::internal {

UndoLog::~UndoLog() {
  if (committed_) return;
  for (const auto& [region, bytes] : saved_) {
    size_t done = 0;
    // The gaps between runs are left alone, since another thread may be using
    // them.
    region.ForEachRun([&](int64_t run) {
      done += bytes.copy(reinterpret_cast<char*>(run), region.run, done);
    });
  }
  if (!generator_.defined()) return;
  const std::lock_guard lock(generator_.mutex());
  generator_.set_state(generator_state_);
}

void UndoLog::Save(const at::Tensor& tensor) {
  if (!HasMemory(tensor)) return;
  auto& [region, bytes] = saved_.emplace_back(
      RegionOf(tensor, AddressOf(HostBytes(tensor.storage(), /*writes=*/true))),
      "");
  region.ForEachRun([&](int64_t run) {
    bytes.append(reinterpret_cast<const char*>(run), region.run);
  });
}

void UndoLog::Save(at::Generator generator) {
  const std::lock_guard lock(generator.mutex());
  generator_state_ = generator.get_state();
  generator_ = std::move(generator);
}

}  // namespace accel::sim::internal
