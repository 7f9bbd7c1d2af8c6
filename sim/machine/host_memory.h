#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>

#include "absl/base/thread_annotations.h"
#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"

#include "accel/sim/host/host_buffer.h"
#include "accel/sim/host/in_flight_copies.h"
#include "accel/sim/machine/machine_state.h"
#include "accel/sim/machine/pinned_cache.h"

namespace accel::sim::internal {

// A machine's pinned memory, and the allocation and freeing of host memory
// that may be in flight. Thread-safe.
class HostMemory {
 public:
  explicit HostMemory(MachineState& state) : state_(state) {}
  ~HostMemory();

  absl::StatusOr<void*> AllocatePinned(int64_t bytes);
  void FreePinned(const void* base);
  void ReleasePinnedCache();
  // Pins memory that the program allocated. Fails with AlreadyExists if part of
  // it is pinned.
  absl::Status Register(const HostBuffer& buffer);
  // False if no registered buffer starts there.
  bool Unregister(const void* base);
  // An allocator that is not the machine's has seen that the event is done, and
  // may hand out the pinned buffers that it held until then.
  void AllowReuseAfter(const RecordedEvent& event);
  // The pinned or registered buffer that holds `address`.
  std::optional<HostBuffer> FindPinned(const void* address);
  // The result expires when that buffer is freed or unregistered.
  std::weak_ptr<const void> LifetimeOf(const HostBuffer& pinned);
  // It includes the buffers that are cached.
  int64_t pinned_bytes();

  // Call this before freeing pageable memory that can be guarded.
  void WillFreePageable(const void* base);

  // Runs `copy` with the host end's pages unguarded, so that the simulator can
  // move the bytes of an asynchronous copy and then submit it.
  void WithUnguarded(const HostCopy& host_end, absl::FunctionRef<void()> copy);

 private:
  // A free asks this before it captures a stack. Capturing may take Python's
  // lock, which is not safe under every lock that a kernel frees its scratch
  // space under.
  bool IsInFlight(const void* base);

  MachineState& state_;
  PinnedCache pinned_ ABSL_GUARDED_BY(state_.mutex);
  // Both are by each buffer's base.
  std::map<char*, HostBuffer, std::less<>> registered_
      ABSL_GUARDED_BY(state_.mutex);
  std::map<const void*, std::shared_ptr<const void>> lifetimes_
      ABSL_GUARDED_BY(state_.mutex);
};

}  // namespace accel::sim::internal
