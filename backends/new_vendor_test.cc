// A vendor from outside. It takes LibTorch's PrivateUse1 slot for the rest of
// the process, and so has a test binary of its own.
#include "accel/device/accel.h"
#include "accel/testing/contract.h"
#include "accel/testing/internal/status_matchers.h"
#include "accel/testing/sim.h"

namespace accel {
namespace {

using ::testing::ElementsAre;

DeviceType Npu() {
  static const DeviceType npu = [] {
    using enum Capability;
    const DeviceType type = RegisterDeviceType("npu").value();
    const Vendor vendor{
        .info = {type, "npu", "hccl"},
        .capabilities = {kConcurrentStreams, kPinnedMemory, kAsyncHostCopies}};
    EXPECT_OK(DefaultRegistry().Register("npu", "a vendor from outside",
                                         MakeTorchBackend(vendor)));
    return type;
  }();
  return npu;
}

sim::MachineOptions WithNpu() {
  return {.profiles = {{.name = "npu", .type = Npu()}}};
}

TEST(NewVendor, IsOneAdapterAndOneProfile) {
  const sim::ScopedMachine machine("npu=2", WithNpu());
  EXPECT_THAT(BestDevice(), IsOkAndHolds(Device(Npu(), 0)));
  for (const std::string_view name : ContractCheckNames()) {
    const CheckResult result = RunContractCheck(name, Device(Npu(), 1));
    EXPECT_EQ(result.outcome, CheckResult::Outcome::kPassed)
        << name << ": " << result.reason;
  }
  EXPECT_THAT(GetAvailability(DeviceType::kMlu).reason,
              ::testing::HasSubstr("npu has taken"));
}

TEST(NewVendor, HasEachMachinesOwnDeviceCount) {
  for (const int count : {2, 4, 1, 0, 3}) {
    {
      const sim::ScopedMachine machine("npu=" + std::to_string(count),
                                       WithNpu());
      EXPECT_EQ(DeviceCount(Npu()), count);
    }
    EXPECT_EQ(DeviceCount(Npu()), 0);
  }
}

TEST(NewVendor, StartsEachMachineWithNoPeaksAndNoPinnedMemory) {
  for (int round = 0; round < 2; ++round) {
    const sim::ScopedMachine machine("npu=2", WithNpu());
    const Device device = machine.device(1);
    EXPECT_EQ(GetMemoryStats(device)->peak_allocated.bytes(), 0);
    for (const char* name :
         {"copy.large_upload_lets_go", "memory.scopes_catch_spikes"})
      EXPECT_EQ(RunContractCheck(name, device).outcome,
                CheckResult::Outcome::kPassed);
    EXPECT_GT(machine.pinned_bytes(), 0)
        << "the upload was staged through this machine";
    EXPECT_THAT(machine.initialized_devices(), ElementsAre(device));
  }
}

}  // namespace
}  // namespace accel
