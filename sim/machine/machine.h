#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"

#include "accel/base/fork_safe_mutex.h"
#include "accel/sim/host/host_watch.h"
#include "accel/sim/machine/driver.h"
#include "accel/sim/machine/options.h"
#include "accel/sim/machine/pinned_cache.h"
#include "accel/sim/machine/timeline.h"
#include "accel/sim/report/hazard_log.h"

namespace accel::sim::internal {

struct StreamRef {
  SimDevice* device;
  int64_t id;
};

// An access to device memory. Its region is relative to the block's segment,
// and Launch fills in the rest.
struct Operand {
  Block* block;
  Access access;
};

// The host's end of an asynchronous copy. Its region is absolute.
struct HostOperand {
  HostBuffer buffer;
  Access access;
  bool guarded;
};

struct Operation {
  enum class Kind { kCompute, kPeerCopy, kPinnedCopy, kPageableCopy };

  // Lives as long as the process.
  std::string_view name;
  Kind kind = Kind::kCompute;
  absl::Span<Operand> operands;
  HostOperand* host = nullptr;
};

// A simulated machine, with no LibTorch in it. Thread-safe.
class Machine {
 public:
  // Fails for options that make no sense. `on_new_hazard` may be null.
  static absl::StatusOr<std::shared_ptr<Machine>> Create(
      std::string_view spec, const MachineOptions& options,
      const Environment& environment,
      HazardLog::Listener on_new_hazard = nullptr);

  const std::vector<std::unique_ptr<Driver>>& drivers() const {
    return drivers_;
  }
  // Null when the machine has no such vendor.
  Driver* driver(DeviceType type) const;

  // Creates the device's context if need be. Fails for a fault, or after a
  // fork.
  absl::Status Use(SimDevice& device) {
    const bool plain = device.initialized.load(std::memory_order_relaxed) &&
                       !losing_.load(std::memory_order_relaxed) &&
                       !device.driver.forked();
    return plain ? absl::OkStatus() : UseChecked(device);
  }

  absl::StatusOr<int64_t> NewStream(SimDevice& device, int priority);
  // Queues an operation, and reports its hazards.
  void Launch(StreamRef stream, const Operation& operation);
  Mark Record(StreamRef stream);
  void Wait(StreamRef stream, const Mark& mark);
  void HostWait(const Mark& mark);
  void Synchronize(SimDevice& device);
  bool Poll(const Mark& mark);

  // ResourceExhausted when out of memory.
  absl::StatusOr<Block*> Allocate(StreamRef stream, int64_t bytes);
  void Free(SimDevice& device, Block* block);
  void RecordStream(Block& block, StreamRef stream);
  void ReleaseCache(Driver& driver);
  int64_t FreeBytes(SimDevice& device);

  absl::StatusOr<void*> AllocatePinned(int64_t bytes);
  void FreePinned(const void* base);
  // Tells of the freeing of pageable memory that has its own pages.
  void FreePageable(const void* base);

  // These call `function` with the machine locked.
  template <typename Function>
  auto WithStats(SimDevice& device, Function function) {
    const Lock lock(*this);
    return function(device.allocator.stats());
  }
  template <typename Function>
  auto WithPinned(Function function) {
    const Lock lock(*this);
    return function(pinned_);
  }
  template <typename Function>
  auto WithHostWatch(Function function) {
    const Lock lock(*this);
    return function(host_watch_);
  }
  // Whether this thread holds the lock, for a signal handler to ask.
  static bool LockedByThisThread();

  absl::Status SetFaults(const Faults& faults);
  std::vector<Hazard> TakeHazards();
  VirtualTimes times();
  // Stops watching host memory, and writes the trace to `trace_file` if there
  // is one.
  absl::Status Finish(const std::string& trace_file);

  // Call in a forked child.
  void OnFork();

 private:
  class Lock {
   public:
    explicit Lock(Machine& machine);
    ~Lock();

   private:
    Machine& machine_;
  };

  Machine(const MachineOptions& options, HazardLog::Listener on_new_hazard);

  absl::Status UseChecked(SimDevice& device);
  int Number(StreamRef stream);
  int64_t CostOf(const Operation& operation) const;
  void TraceMemory(SimDevice& device);

  const CostModel costs_;
  const int64_t per_operator_;
  accel::internal::ForkSafeMutex mutex_;
  const std::unique_ptr<Trace> trace_;
  Timeline timeline_;
  HazardLog hazards_;
  HostWatch host_watch_;
  PinnedCache pinned_;
  std::vector<std::unique_ptr<Driver>> drivers_;
  // Its counts run down.
  Faults faults_;
  std::atomic<bool> losing_ = false;
};

}  // namespace accel::sim::internal
