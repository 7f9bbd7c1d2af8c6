#include "accel/sim/torch/operators/undo_log.h"

#include <mutex>

#include "absl/functional/function_ref.h"
#include "absl/types/span.h"

#include "accel/sim/host/pages.h"
#include "accel/sim/torch/operators/tensors.h"

namespace accel::sim::internal {

namespace {

// The gaps between runs are left alone, since another thread may be using them.
void ForEachRun(int64_t begin, absl::Span<const Region::Step> steps,
                absl::FunctionRef<void(char*)> visit) {
  if (steps.empty()) return visit(reinterpret_cast<char*>(begin));
  for (int64_t i = 0; i < steps[0].count; ++i)
    ForEachRun(begin + i * steps[0].stride, steps.subspan(1), visit);
}

}  // namespace

UndoLog::~UndoLog() {
  if (committed_) return;
  for (const auto& [region, bytes] : saved_) {
    size_t done = 0;
    ForEachRun(region.begin, region.steps,
               [&](char* run) { done += bytes.copy(run, region.run, done); });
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
  ForEachRun(region.begin, region.steps,
             [&](char* run) { bytes.append(run, region.run); });
}

void UndoLog::Save(at::Generator generator) {
  const std::lock_guard lock(generator.mutex());
  generator_state_ = generator.get_state();
  generator_ = std::move(generator);
}

}  // namespace accel::sim::internal
