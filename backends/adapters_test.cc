// The production adapters, on each simulated vendor and variant.
#include <thread>

#include "ATen/core/Generator.h"
#include "ATen/core/Tensor.h"
#include "ATen/ops/empty.h"
#include "ATen/ops/from_blob.h"
#include "ATen/ops/rand.h"
#include "c10/core/Event.h"

#include "accel/device/accel.h"
#include "accel/testing/contract.h"
#include "accel/testing/internal/status_matchers.h"
#include "accel/testing/mocks.h"
#include "accel/testing/sim.h"

namespace accel {
namespace {

using Outcome = CheckResult::Outcome;
using State = Availability::State;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

class Adapter : public ::testing::Test {
 protected:
  ~Adapter() override { unsetenv(mask_); }

  static const char* MaskOf(DeviceType type) {
    constexpr const char* kMasks[] = {"",
                                      "CUDA_VISIBLE_DEVICES",
                                      "ZE_AFFINITY_MASK",
                                      "DISABLE_MPS",
                                      "MLU_VISIBLE_DEVICES",
                                      "MUSA_VISIBLE_DEVICES"};
    return kMasks[static_cast<int>(type)];
  }

  at::Tensor Allocate(int64_t bytes) {
    EXPECT_OK(SetUpDevice(last_));
    return at::empty({bytes},
                     at::device(ToTorch(last_).value()).dtype(at::kByte));
  }

  sim::ScopedMachine machine_;
  const sim::Profile& profile_ = machine_.profile();
  const DeviceType type_ = profile_.type;
  const bool is_mps_ = type_ == DeviceType::kMps;
  const Device last_ = machine_.device(is_mps_ ? 0 : 1);
  const char* const mask_ = MaskOf(type_);
};

TEST_F(Adapter, KeepsTheContract) {
  for (const Device device : {last_, Device()}) {
    int passed = 0;
    for (const std::string_view name : ContractCheckNames()) {
      const CheckResult result = RunContractCheck(name, device);
      EXPECT_NE(result.outcome, Outcome::kFailed)
          << device << " " << name << ": " << result.reason;
      passed += result.outcome == Outcome::kPassed ? 1 : 0;
    }
    EXPECT_GE(passed, 14) << device;
  }
}

TEST_F(Adapter, DescribesItsDevicesWithoutStartingThem) {
  EXPECT_THAT(BestDevice(), IsOkAndHolds(machine_.device()));
  const BackendInfo info = GetBackendInfo(type_).value();
  EXPECT_TRUE(info.simulated);
  EXPECT_THAT(profile_.name, ::testing::StartsWith(info.vendor));
  EXPECT_EQ(info.collective_backend,
            MockBackend(type_).device->info().collective_backend);
  const DeviceProperties properties = GetProperties(last_).value();
  EXPECT_EQ(properties.name, profile_.device_name);
  EXPECT_EQ(properties.total_bytes, profile_.memory_bytes);
  EXPECT_EQ(properties.processors, profile_.processors);
  EXPECT_EQ(properties.uuid.has_value(), !is_mps_);
  const bool has_warps =
      type_ == DeviceType::kCuda || type_ == DeviceType::kMusa;
  EXPECT_EQ(properties.warp_size,
            has_warps ? std::optional(profile_.warp_size) : std::nullopt);
  EXPECT_EQ(GetMemoryStats(last_)->allocated.bytes(),
            profile_.name == "musa:legacy" ? std::nullopt : std::optional(0));
  EXPECT_EQ(GetMemoryCapacity(last_)->total.bytes(), profile_.memory_bytes);
  EXPECT_OK(ResetPeakMemory(last_));
  EXPECT_OK(SynchronizeAll());
  EXPECT_OK(ReleaseAllCaches());
  EXPECT_OK(SeedAll(1));
  // MPS is tried with an allocation.
  EXPECT_EQ(machine_.initialized_devices().size(), is_mps_ ? 1 : 0);
}

TEST_F(Adapter, WorkOnOneDeviceStartsNoOther) {
  ASSERT_OK(CopyAsync(To(at::rand({3 << 20}), last_).value(), Device()));
  EXPECT_THAT(GetMemoryCapacity(last_)->free.bytes(),
              ::testing::Optional(::testing::Lt(profile_.memory_bytes)));
  EXPECT_OK(SynchronizeAll());
  EXPECT_OK(TearDownDevice(last_));
  const bool can_release = profile_.has_device_allocator || is_mps_;
  EXPECT_THAT(ReleaseAllCaches(),
              HasCode(can_release ? absl::StatusCode::kOk
                                  : absl::StatusCode::kUnimplemented));
  EXPECT_THAT(machine_.initialized_devices(), ElementsAre(last_));
}

TEST_F(Adapter, EventsStartNoOtherDevice) {
  {
    const Stream stream = NewStream(last_).value();
    const Event start = stream.Record(Timing::kOn).value();
    const Event end = stream.Record(Timing::kOn).value();
    EXPECT_OK(NewStream(last_)->Wait(end));
    EXPECT_OK(end.Query());
    EXPECT_OK(end.Synchronize());
    EXPECT_OK(end.ElapsedSince(start));
  }
  EXPECT_THAT(machine_.initialized_devices(), ElementsAre(last_));
  EXPECT_THAT(CurrentDevice(type_), IsOkAndHolds(machine_.device()));
}

TEST_F(Adapter, HeedsAMaskSetBeforeTheDriverStarts) {
  setenv(mask_, is_mps_ ? "1" : "7", 1);
  const Availability availability = GetAvailability(type_);
  EXPECT_EQ(availability.state,
            is_mps_ ? State::kDisabled : State::kHiddenByMask);
  EXPECT_THAT(availability.reason, HasSubstr(mask_));
  EXPECT_THAT(GetVisibility(type_)->devices, IsEmpty());
  EXPECT_THAT(NewStream(last_), FailsWith(mask_));
  unsetenv(mask_);
  EXPECT_EQ(DeviceCount(type_), is_mps_ ? 1 : 0);
}

TEST_F(Adapter, ReportsAMaskSetTooLate) {
  ASSERT_OK(SelectDevices({"cpu"}));
  setenv(mask_, is_mps_ ? "0" : "1", 1);
  EXPECT_EQ(GetVisibility(type_)->devices.at(0).physical_index,
            is_mps_ ? 0 : 1);
  setenv(mask_, is_mps_ ? "1" : "0,1", 1);
  const Selection selection = SelectDevices().value();
  EXPECT_EQ(selection.devices.size(), 1);
  EXPECT_THAT(selection.warnings, ElementsAre(HasSubstr("has no effect")));
}

TEST_F(Adapter, ExplainsItselfAfterAFork) {
  const auto usable_in_child = [&] {
    const absl::Status status = SetUpDevice(last_);
    std::cerr << status;
    std::_Exit(!SynchronizeAll().ok() ? 2 : status.ok() ? 0 : 1);
  };
  ASSERT_OK(ParseDeviceSpec("0,1"));
  EXPECT_EXIT(usable_in_child(), ::testing::ExitedWithCode(0), "");
  ASSERT_OK(GetMemoryStats(last_));
  EXPECT_EXIT(usable_in_child(), ::testing::ExitedWithCode(1),
              "forked after the driver started");
}

TEST_F(Adapter, TellsPresentFromUsable) {
  ASSERT_OK(machine_.SetFaults({.fail_initialization = true}));
  EXPECT_EQ(GetAvailability(type_).state,
            is_mps_ ? State::kUnusable : State::kAvailable);
  EXPECT_THAT(SetUpDevice(last_), FailsWith("failed to initialize"));
}

TEST_F(Adapter, SeedsEveryDeviceWithAll64Bits) {
  const auto draw = [&](uint64_t seed) {
    std::thread starting([&] { EXPECT_OK(SetUpDevice(last_)); });
    EXPECT_OK(SeedAll(seed));
    starting.join();
    return at::rand({4}, ToTorch(last_).value()).cpu();
  };
  const at::Tensor first = draw((uint64_t{1} << 40) + 5);
  EXPECT_FALSE(draw(5).equal(first));
  const int64_t before = GetMemoryStats(Device())->allocated.bytes().value();
  for (int i = 0; i < 1000; ++i) ASSERT_OK(SeedAll(i));
  EXPECT_EQ(GetMemoryStats(Device())->allocated.bytes(), before);
  EXPECT_TRUE(draw((uint64_t{1} << 40) + 5).equal(first));
}

TEST_F(Adapter, RestoresItsGeneratorsAndTheCpus) {
  ASSERT_OK(SetUpDevice(last_));
  const auto draw = [&] {
    return at::rand({4}) + at::rand({4}, ToTorch(last_).value()).cpu();
  };
  const GeneratorStates states = SaveGenerators().value();
  const at::Tensor first = draw();
  EXPECT_FALSE(draw().equal(first));
  ASSERT_OK(RestoreGenerators(states));
  EXPECT_TRUE(draw().equal(first));
}

TEST_F(Adapter, SaysHowGoodItsPeaksAre) {
  Allocate(4096);
  const MemoryFigure peak = GetMemoryStats(last_)->peak_allocated;
  EXPECT_EQ(peak.accuracy(), profile_.has_device_allocator ? Accuracy::kExact
                             : type_ == DeviceType::kMusa
                                 ? Accuracy::kUnavailable
                                 : Accuracy::kSampled);
  EXPECT_EQ(peak.bytes() == 4096, peak.accuracy() == Accuracy::kExact);
}

TEST_F(Adapter, RetriesOnceAfterOutOfMemory) {
  ASSERT_OK(SetUpDevice(last_));
  int calls = 0;
  const auto allocate = [&](int64_t bytes) {
    return RetryOnOutOfMemory(last_, [&] {
      ++calls;
      return at::empty({bytes}, ToTorch(last_).value());
    });
  };
  ASSERT_OK(machine_.SetFaults({.fail_allocation = 1}));
  EXPECT_OK(allocate(1));
  EXPECT_THAT(allocate(profile_.memory_bytes),
              HasCode(absl::StatusCode::kResourceExhausted));
  EXPECT_THAT(allocate(-1), FailsWith("negative"));
  EXPECT_EQ(calls, 2 + 2 + 1);
}

TEST_F(Adapter, ConvertsStreamsAndEvents) {
  const Stream initial = DefaultStream(last_).value();
  for (int i = 0; i < 40; ++i) EXPECT_NE(NewStream(last_).value(), initial);
  const Stream side = NewStream(last_).value();
  const c10::Stream converted = ToTorch(side).value();
  EXPECT_THAT(FromTorch(converted.device()), IsOkAndHolds(last_));
  EXPECT_THAT(FromTorch(converted), IsOkAndHolds(is_mps_ ? initial : side));
  c10::Event theirs(converted.device_type());
  theirs.record(converted);
  const void* id = theirs.eventId();
  const absl::StatusOr<Event> ours = FromTorch(std::move(theirs));
  if (is_mps_) {
    EXPECT_THAT(ours, FailsWith("emulated"));
  } else {
    EXPECT_EQ(ToTorch(ours.value()).value()->eventId(), id);
  }
  EXPECT_THAT(ToTorch(Event()), FailsWith("not been recorded"));
  EXPECT_THAT(ToTorch(Device(type_, 256)), FailsWith("cannot index"));
}

TEST_F(Adapter, LendsPinnedMemoryOnlyWhereThereIsSome) {
  ASSERT_OK(SetUpDevice(last_));
  PinnedPool pool(*DefaultRegistry().Find(type_).value()->memory, 1 << 20);
  EXPECT_EQ(pool.Acquire(5000).ok(), !is_mps_);
  EXPECT_EQ(pool.locked_bytes(), machine_.pinned_bytes());
  EXPECT_THAT(
      PinnedPool(*DefaultRegistry().Find(DeviceType::kCpu).value()->memory, 64)
          .Acquire(1),
      FailsWith("for an accelerator"));
}

TEST_F(Adapter, APinnedBudgetHoldsWhileTheStreamIsBusy) {
  if (is_mps_) GTEST_SKIP() << "there is no pinned memory";
  constexpr int64_t kBudget = 1 << 20;
  const at::Tensor target = Allocate(kBudget);
  const std::unique_ptr<PinnedPool> pool =
      NewPinnedPool(last_, kBudget).value();
  for (const int64_t bytes : {kBudget, kBudget / 2, kBudget}) {
    PinnedPool::Lease lease = pool->Acquire(bytes).value();
    EXPECT_LE(machine_.pinned_bytes(), kBudget);
    ASSERT_OK(Copy(target.slice(0, 0, bytes),
                   at::from_blob(lease.data(), {bytes}, at::kByte)));
    std::move(lease).ReleaseAfter(CurrentStream(last_)->Record().value());
    for (int i = 0; i < 10; ++i) target.add_(1);
  }
  ASSERT_OK(pool->Trim());
  EXPECT_EQ(machine_.pinned_bytes(), 0);
}

TEST_F(Adapter, PinsATensorOnceAndStartsNoOtherDevice) {
  EXPECT_THAT(PinMemory({}, last_), FailsWith("dense CPU tensor"));
  EXPECT_THAT(NewPinnedPool(last_, 0), FailsWith("above 0"));
  const at::Tensor source = at::rand({2, 3}).t().requires_grad_();
  const absl::StatusOr<at::Tensor> pinned = PinMemory(source, last_);
  if (!GetCapabilities(last_)->Has(Capability::kPinnedMemory)) {
    EXPECT_THAT(pinned, FailsWith("lacks pinned_memory"));
    EXPECT_THAT(NewPinnedPool(last_, 1), FailsWith("lacks pinned_memory"));
    return;
  }
  ASSERT_OK(pinned);
  EXPECT_TRUE(pinned->equal(source) && !pinned->requires_grad());
  EXPECT_GT(machine_.pinned_bytes(), 0);
  EXPECT_TRUE(PinMemory(*pinned, last_)->is_same(*pinned));
  EXPECT_THAT(machine_.initialized_devices(), ElementsAre(last_));
}

}  // namespace
}  // namespace accel
