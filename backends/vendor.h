// A back end for any vendor that plugs into LibTorch. Describe what sets the
// vendor apart; the rest goes through LibTorch's per-type interfaces.
#pragma once

#include <functional>

#include "absl/status/statusor.h"

#include "accel/device/device_backend.h"
#include "accel/device/environment.h"
#include "accel/device/mask.h"
#include "accel/memory/memory_backend.h"
#include "accel/stream/backend.h"

namespace at {
struct Generator;
}

namespace accel {

// Every function is optional. Each may be called from several threads, and
// may throw unless it returns an Availability, an Inventory or properties.
struct Vendor {
  BackendInfo info;
  MaskDialect mask_dialect = MaskDialect::kNone;
  // kNativePeaks and kReleaseCache are worked out at run time. Without
  // kConcurrentStreams, streams are emulated.
  Capabilities capabilities;

  // Lower is more urgent.
  int most_urgent_priority = -3;
  int least_urgent_priority = 0;
  // False when LibTorch's getDefaultStream throws.
  bool has_default_stream = true;
  // False when LibTorch's hasPrimaryContext is always true.
  bool reports_contexts = true;
  // False when only accel heeds the mask.
  bool driver_applies_mask = true;
  // True when a device can claim to be there and yet refuse every allocation.
  bool needs_trial_allocation = false;

  // Whether the vendor's LibTorch library is in the process, loading it if it
  // can. By default: whether its device type has been registered with LibTorch.
  std::function<Availability()> load;
  // Finishes the set-up that the vendor's Python package would do.
  std::function<void()> prepare;
  // Why LibTorch counts no device: kNoDriver, kNoDevice or kUnusable.
  std::function<Availability()> diagnose;
  // Physical devices, whatever the mask.
  std::function<Inventory()> inventory;
  std::function<DeviceProperties(int index)> properties;
  std::function<at::Generator(int index)> default_generator;

  // For what LibTorch's own interfaces lack. Those without an index are called
  // with the device current.
  std::function<absl::Status()> synchronize;
  std::function<absl::StatusOr<FreeAndTotal>()> free_and_total;
  std::function<MemoryCounters(int index)> counters;
  std::function<void()> release_cache;
};

// Touches neither LibTorch nor the driver until the back end is used.
Backend MakeTorchBackend(Vendor vendor,
                         Environment environment = Environment::OfProcess());

}  // namespace accel
