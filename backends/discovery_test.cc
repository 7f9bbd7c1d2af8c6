// The adapters where their vendor is missing or broken.
#include "ATen/core/Tensor.h"
#include "ATen/ops/empty.h"

#include "accel/backends/internal/adapters.h"
#include "accel/backends/internal/driver.h"
#include "accel/backends/internal/loading.h"
#include "accel/device/accel.h"
#include "accel/testing/internal/status_matchers.h"
#include "accel/testing/sim.h"

namespace accel::internal {
namespace {

using enum DeviceType;
using State = Availability::State;

MATCHER_P2(Is, state, text, "") {
  *result_listener << AvailabilityStateName(arg.state) << ": " << arg.reason
                   << "; " << arg.remedy;
  return arg.state == state &&
         (arg.reason + arg.remedy).find(text) != std::string::npos;
}

Availability MluWith(const std::string& library) {
  const Environment environment = {{"ACCEL_MLU_LIBRARY", library}};
  return MakeTorchBackend(MluVendor(environment), environment)
      .device->availability();
}

TEST(NoAccelerator, EachVendorGivesItsReason) {
  EXPECT_THAT(BestDevice(), IsOkAndHolds(Device()));
  EXPECT_THAT(GetAvailability(kCuda),
              Is(State::kNotBuilt, "without CUDA or ROCm"));
  EXPECT_THAT(GetAvailability(kXpu), Is(State::kNotBuilt, "without XPU"));
  EXPECT_THAT(GetAvailability(kMps), Is(State::kNotBuilt, "without MPS"));
  EXPECT_THAT(GetAvailability(kMlu),
              Is(State::kNotBuilt, "torch_mlu was not found"));
  EXPECT_THAT(GetAvailability(kMusa),
              Is(State::kNotBuilt, "torch_musa was not found"));
  EXPECT_THAT(MakeTorchBackend(RocmVendor()).device->availability(),
              Is(State::kNotBuilt, "ROCm"));
  EXPECT_THAT(MakeTorchBackend({.info = {kXpu}}).device->availability(),
              Is(State::kLibraryNotLoaded, "--no-as-needed"));
}

TEST(NoAccelerator, ADroppedLibraryIsToldFromOneNeverBuilt) {
  // Every LibTorch is built with OpenMP, so that option stands for the
  // vendor's.
  EXPECT_THAT(CheckBuiltIn(kCuda, "OPENMP", "torch_cuda"),
              Is(State::kLibraryNotLoaded,
                 "link with -Wl,--no-as-needed -ltorch_cuda"));
}

TEST(NoAccelerator, AnExtensionThatWillNotLoadSaysWhy) {
  EXPECT_THAT(MluWith("/no/such.so"),
              Is(State::kLibraryNotLoaded, "\"/no/such.so\" was not found"));
  EXPECT_THAT(MluWith("/dev/null"),
              Is(State::kLibraryNotLoaded, "did not load: /dev/null"));
  EXPECT_THAT(MluWith("libm.so.6"),
              Is(State::kLibraryNotLoaded, "registered no device type"));
}

TEST(NoAccelerator, ADriversAnswerIsExplained) {
  const auto answer = [](const char* prefix) {
    return Diagnose({.libraries = {"backends/libbroken_driver.so"},
                     .prefix = prefix,
                     .product = "driver"});
  };
  EXPECT_THAT(Diagnose({.libraries = {"libabsent.so"}}),
              Is(State::kNoDriver, "libabsent.so was not found"));
  EXPECT_THAT(answer("stub"), Is(State::kNoDriver, "is a stub"));
  EXPECT_THAT(answer("forked"), Is(State::kUnusable, "was forked"));
  EXPECT_THAT(answer("mismatched"), Is(State::kUnusable, "error 803"));
  EXPECT_THAT(answer("old"), Is(State::kUnusable, "update the driver"));
  EXPECT_EQ(ReadProperties<int>({.libraries = {"libabsent.so"}}, 0).total_bytes,
            std::nullopt);
  EXPECT_THAT(CallSynchronize({"libabsent.so"}, "sync"),
              FailsWith("sync was not found in libabsent.so"));
  EXPECT_THAT(CallSynchronize({"backends/libbroken_driver.so"}, "failingSync"),
              FailsWith("error 700"));
}

TEST(Cpu, CountsTensorsExactlyFromTheFirstCall) {
  at::Tensor uncounted = at::empty({1000});
  const MemoryScope scope = OpenMemoryScope(Device()).value();
  uncounted.reset();
  at::empty({250});
  EXPECT_EQ(scope.Read()->allocated.bytes(), 0);
  EXPECT_EQ(scope.Read()->peak_allocated.bytes(), 1000);
}

TEST(NoDevices, IsNotBlamedOnAMask) {
  const sim::ScopedMachine machine("cuda=0,xpu=0,mps=0");
  setenv("CUDA_VISIBLE_DEVICES", "0", 1);
  for (const DeviceType type : {kCuda, kXpu, kMps})
    EXPECT_EQ(GetAvailability(type).state, State::kNoDevice) << type;
  unsetenv("CUDA_VISIBLE_DEVICES");
}

TEST(MixedMachine, CopiesBetweenVendorsGoThroughTheHost) {
  const sim::ScopedMachine machine("cuda=1,xpu=1");
  const at::Tensor values = at::empty({4}).fill_(3);
  const at::Tensor on_cuda = To(values, Device(kCuda)).value();
  EXPECT_TRUE(To(on_cuda, Device(kXpu))->cpu().equal(values));
  EXPECT_TRUE(CopyAsync(on_cuda, Device(kXpu))->Wait()->cpu().equal(values));
}

TEST(MixedMachine, DiscoveryLeavesThePrimaryVendorInPlace) {
  const sim::ScopedMachine machine("cuda=1,musa:unnamed=2");
  EXPECT_EQ(SelectDevices({"musa"})->devices.size(), 2);
  EXPECT_THAT(GetAvailability(kMlu),
              Is(State::kNotBuilt, "another accelerator"));
  EXPECT_OK(SeedAll(1));
  EXPECT_FALSE(c10::is_privateuse1_backend_registered());
}

}  // namespace
}  // namespace accel::internal
