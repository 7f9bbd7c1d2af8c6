#pragma once

#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"

#include "accel/sim/vendors/profile.h"

namespace accel::sim::internal {

struct VendorSpec {
  Profile profile;
  // Physical devices, before masks.
  int count = 0;
};

// Reads "cuda=2,xpu=1", and refuses a machine that could not exist. The first
// vendor is the primary one.
absl::StatusOr<std::vector<VendorSpec>> ParseMachineSpec(
    std::string_view text, absl::Span<const Profile> extra_profiles = {});

// Whether the type takes LibTorch's one slot for outside vendors.
inline bool IsPrivateUse(DeviceType type) { return type >= DeviceType::kMlu; }

}  // namespace accel::sim::internal
