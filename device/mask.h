// A model of how each vendor's driver reads its visible-device variables. Pure
// and thread-safe: it never starts a driver. On real hardware the runtime's
// count is the authority; the model explains it and maps ids.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"

#include "accel/device/environment.h"

namespace accel {

enum class MaskDialect { kNone, kCuda, kRocm, kXpu, kMps, kMlu, kMusa };

struct PhysicalDevice {
  // "" where unknown.
  std::string uuid;
};

// A vendor's devices before any mask, in the driver's order. Empty when even
// their number is unknown.
using Inventory = std::optional<std::vector<PhysicalDevice>>;

struct MaskVariable {
  std::string name;
  // Empty for a variable that is, or must be, unset.
  std::optional<std::string> value;

  bool operator==(const MaskVariable&) const = default;
};

struct VisibleDevice {
  // What the last mask calls it: "5", "GPU-3f2a" or "MIG-…". With no mask, its
  // index.
  std::string id;
  // The same for the mask that is applied first, where there are two.
  std::string outer_id;
  std::optional<int> physical_index;
  // "" where unknown.
  std::string uuid;
};

struct Visibility {
  MaskDialect dialect = MaskDialect::kNone;
  // The variables in force, in the order they are applied.
  std::vector<MaskVariable> masks;
  // Devices 0, 1, … With an unknown inventory it is the most that can be
  // visible, and the runtime's devices are the first few.
  std::vector<VisibleDevice> devices;
  // Ways in which the masks seem to hide devices by accident.
  std::vector<std::string> warnings;
};

// Never fails: a driver gives a bad mask a meaning too. A mask of more than
// 16384 bytes is not read, and gives a warning.
Visibility ResolveMask(MaskDialect dialect, const Environment& environment,
                       const Inventory& inventory = std::nullopt);

// The variables to set and unset so that a child process sees the parent's
// devices `indices` as its 0, 1, … They are made of the parent's own entries.
// Fails for an index that is absent or repeated, or an order that the vendor's
// mask cannot express.
absl::StatusOr<std::vector<MaskVariable>> MaskForChild(
    const Visibility& parent, absl::Span<const int> indices);

// `CUDA_VISIBLE_DEVICES="5,2"`, safe to print; "no mask" when there is none.
std::string DescribeMasks(absl::Span<const MaskVariable> masks);

namespace internal {
// Fails if a mask was too long to read, so that the devices' ids are unknown.
absl::Status RequireKnownIds(const Visibility& visibility);
}  // namespace internal

}  // namespace accel
