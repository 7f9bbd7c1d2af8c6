#include "ATen/core/Tensor.h"
#include "ATen/ops/arange.h"
#include "ATen/ops/ones.h"
#include "ATen/ops/rand.h"

#include "accel/testing/contract/internal/check.h"

namespace accel::internal {
namespace {

absl::Status Computes(const Subject& s) {
  ACCEL_RETURN_IF_ERROR(SetUpDevice(s.device, s.registry));
  const float sum =
      at::arange(100, at::device(s.torch_device).dtype(c10::kFloat))
          .mul(2)
          .sum()
          .item<float>();
  ACCEL_REQUIRE(sum == 9900, "twice the sum of 0 to 99 came out as ", sum);
  return absl::OkStatus();
}

absl::Status DescribesItself(const Subject& s) {
  const int count = DeviceCount(s.device.type(), s.registry);
  ACCEL_ASSIGN_OR_RETURN(const Visibility visibility,
                         GetVisibility(s.device.type(), s.registry));
  ACCEL_REQUIRE(std::ssize(visibility.devices) == count, "it counts ", count,
                " devices but lists ", visibility.devices.size());
  ACCEL_ASSIGN_OR_RETURN(const DeviceProperties properties,
                         GetProperties(s.device, s.registry));
  ACCEL_REQUIRE(properties.name != "" && properties.uuid != "" &&
                    properties.total_bytes.value_or(1) > 0 &&
                    properties.processors.value_or(1) > 0 &&
                    properties.warp_size.value_or(1) > 0,
                "a property is zero or blank instead of unknown");
  ACCEL_REQUIRE(
      !MakeDeviceGuard(Device(s.device.type(), count), s.registry).ok(),
      "index ", count, " was accepted");
  return absl::OkStatus();
}

absl::Status GuardRestores(const Subject& s) {
  const int count = DeviceCount(s.device.type(), s.registry);
  if (count < 2) return Skip("there is one device");
  const Device other(s.device.type(), (s.device.index() + 1) % count);
  {
    ACCEL_ASSIGN_OR_RETURN(const DeviceGuard guard,
                           MakeDeviceGuard(other, s.registry));
    const c10::Device landed = at::ones({1}, s.torch_device.type()).device();
    ACCEL_REQUIRE(landed.index() == other.index(), "under a guard for ", other,
                  " a tensor went to ", landed.str());
  }
  ACCEL_ASSIGN_OR_RETURN(const Device after,
                         CurrentDevice(s.device.type(), s.registry));
  ACCEL_REQUIRE(after == s.device, "the guard left ", after, " current");
  return absl::OkStatus();
}

absl::Status SeedRepeats(const Subject& s) {
  const auto draw = [&](uint64_t seed) -> absl::StatusOr<at::Tensor> {
    ACCEL_RETURN_IF_ERROR(SeedAll(seed, s.registry));
    return at::rand({64}, s.torch_device).cpu();
  };
  ACCEL_ASSIGN_OR_RETURN(const at::Tensor first, draw(1234));
  ACCEL_ASSIGN_OR_RETURN(const at::Tensor other, draw(1235));
  ACCEL_ASSIGN_OR_RETURN(const at::Tensor again, draw(1234));
  ACCEL_REQUIRE(first.equal(again), "one seed gave two sequences");
  ACCEL_REQUIRE(!first.equal(other), "two seeds gave one sequence");
  return absl::OkStatus();
}

constexpr Check kDeviceChecks[] = {{"device.computes", Computes},
                                   {"device.describes_itself", DescribesItself},
                                   {"device.guard_restores", GuardRestores},
                                   {"seed.repeats", SeedRepeats}};

}  // namespace

absl::Span<const Check> DeviceChecks() { return kDeviceChecks; }

}  // namespace accel::internal
