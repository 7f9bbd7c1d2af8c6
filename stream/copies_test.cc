// Copies and the prefetcher on each simulated vendor. A hazard fails the test.
#include "ATen/ATen.h"
#include "ATen/autocast_mode.h"
#include "c10/core/InferenceMode.h"
#include "torch/nn/modules/batchnorm.h"
#include "torch/nn/modules/container/sequential.h"
#include "torch/nn/modules/conv.h"
#include "torch/nn/modules/linear.h"

#include "accel/base/status_macros.h"
#include "accel/device/accel.h"
#include "accel/testing/internal/status_matchers.h"
#include "accel/testing/mocks.h"
#include "accel/testing/sim.h"

namespace accel {
namespace {

using at::Tensor;
using ::testing::Return;
using Layers = std::vector<std::vector<Tensor>>;

constexpr int64_t kMiB = 1 << 20;
constexpr int64_t kLayerBytes = 64 * 64 * 4;

Layers MakeLayers(int count = 6) {
  Layers layers(count);
  for (auto& layer : layers) layer = {at::randn({64, 64}) / 8};
  return layers;
}

class Copies : public ::testing::Test {
 protected:
  // Transfers are slow, so that nothing finishes by luck.
  sim::ScopedMachine machine_{
      {.costs = {.operators = {{"aten::mm", absl::Microseconds(1638)}},
                 .pinned_bandwidth = 1e7,
                 .pageable_bandwidth = 1e7}}};
  const Device device_ = machine_.device();
  const c10::Device torch_device_ = machine_.torch_device();
  const bool has_streams_ = machine_.profile().pool_streams > 0;

  int64_t Allocated() {
    return GetMemoryStats(device_)->allocated.bytes().value();
  }

  absl::Status RunLayers(const Layers& layers,
                         const PrefetchOptions& options = {},
                         const Registry& registry = DefaultRegistry()) {
    Tensor expected = at::ones({1, 64});
    ACCEL_ASSIGN_OR_RETURN(Tensor x, To(expected.clone(), device_));
    ACCEL_ASSIGN_OR_RETURN(Prefetcher prefetcher,
                           PrefetchTensors(layers, device_, options, registry));
    for (int i = 0; i < prefetcher.layer_count(); ++i) {
      ACCEL_ASSIGN_OR_RETURN(const auto weights, prefetcher.Acquire(i));
      ACCEL_ASSIGN_OR_RETURN(
          x, CatchTorchErrors([&] { return x.mm(weights[0]); }));
      expected = expected.mm(layers[i][0]);
      most_resident_ = std::max(most_resident_, prefetcher.resident_bytes());
    }
    ACCEL_ASSIGN_OR_RETURN(x, To(x, Device()));
    return x.allclose(expected) ? absl::OkStatus()
                                : absl::InternalError("wrong output");
  }

  int64_t most_resident_ = 0;
};

TEST_F(Copies, ChunkedUploadsAreRightAndStayInTheBudget) {
  const Tensor big = at::arange(10 * kMiB + 7, at::kInt);
  const Tensor grid = big.slice(0, 0, 3 * 1001 * 2003).view({3, 1001, 2003});
  for (const Tensor& source :
       {big, grid.permute({2, 0, 1}), grid.slice(2, 1, 2003, 2),
        big.slice(0, 0, 1001).expand({2500, 1001})}) {
    EXPECT_TRUE(To(source, device_)->cpu().equal(source)) << source.sizes();
  }
  const Tensor target = at::empty({2003, 2, 1001, 3}, torch_device_)
                            .select(1, 1)
                            .permute({2, 1, 0});
  ASSERT_OK(Copy(target, grid));
  EXPECT_TRUE(target.cpu().equal(grid.to(at::kFloat)));
  EXPECT_EQ(machine_.pinned_bytes(),
            has_streams_ ? internal::kStagingBudgetBytes : 0);
  ASSERT_OK(ReleaseAllCaches());
  EXPECT_EQ(machine_.pinned_bytes(), 0);
}

TEST_F(Copies, DoWithoutPinningAndKeepAutograd) {
  const Tensor source = at::ones({3 * kMiB}).requires_grad_();
  To(source, device_)->sum().backward();
  EXPECT_TRUE(source.grad().equal(source));
  ASSERT_OK(machine_.SetFaults({.refuse_pinning = true}));
  const Tensor uploaded = To(source.detach(), device_).value();
  EXPECT_TRUE(CopyAsync(uploaded, Device())->Wait()->equal(source));
  EXPECT_OK(RunLayers(MakeLayers(), {.pin = false}));
  EXPECT_EQ(RunLayers(MakeLayers()).ok(), !has_streams_);
}

TEST_F(Copies, AreAsAsynchronousAsIsSafe) {
  const Tensor pinned = at::ones({1000}).pin_memory();
  const Tensor on_device = To(pinned, device_).value();
  EXPECT_THAT(CurrentStream(device_)->Query(), IsOkAndHolds(!has_streams_));
  ASSERT_OK(Copy(pinned, on_device));
  EXPECT_THAT(CurrentStream(device_)->Query(), IsOkAndHolds(!has_streams_));
  // The vendors finish these two on the host.
  ASSERT_OK(
      Copy(at::empty({2000}).pin_memory().slice(0, 0, 2000, 2), on_device));
  EXPECT_THAT(CurrentStream(device_)->Query(), IsOkAndHolds(true));
  ASSERT_OK(Copy(pinned, at::_neg_view(on_device)));
  EXPECT_THAT(CurrentStream(device_)->Query(), IsOkAndHolds(true));
  ASSERT_OK(Copy(at::empty({1000}), on_device));
  EXPECT_THAT(CurrentStream(device_)->Query(), IsOkAndHolds(true));
}

TEST_F(Copies, AHandleIsSafeToDropAndMovesBetweenDevices) {
  const Tensor source = at::ones({1000}).pin_memory();
  ASSERT_OK(CopyAsync(source, device_));
  source.add_(1);
  ASSERT_OK(CopyAsync(source.to(torch_device_) * 2, Device()));
  const Device other = machine_.device(DeviceCount(device_.type()) - 1);
  const AsyncCopy copy = CopyAsync(source.to(torch_device_) * 2, other).value();
  const Stream consumer = NewStream(other).value();
  const StreamGuard guard = MakeStreamGuard(consumer).value();
  EXPECT_EQ(copy.WaitOn(consumer)->sum().item<float>(), 4000);
  EXPECT_THAT(copy.Query(), IsOkAndHolds(true));
}

TEST_F(Copies, MisuseIsAStatusAndHarmsNothing) {
  const Tensor target = at::ones({3 * kMiB}, torch_device_);
  const Stream cpu_stream = CurrentStream(Device()).value();
  EXPECT_THAT(To(Tensor(), device_), FailsWith("undefined"));
  EXPECT_THAT(To(target, machine_.device(9)), FailsWith("does not exist"));
  EXPECT_THAT(Copy(target, Tensor()), FailsWith("undefined"));
  EXPECT_THAT(Copy(target, at::zeros({3 * kMiB + 1})), FailsWith("size"));
  EXPECT_THAT(CopyAsync(target, Device(), cpu_stream),
              FailsWith("runs on a stream of"));
  EXPECT_THAT(CopyAsync(at::ones({1}), device_)->WaitOn(cpu_stream),
              FailsWith("stream of cpu"));
  EXPECT_THAT(RecordStream(target, cpu_stream), FailsWith("stream of cpu"));
  EXPECT_THAT(
      PrefetchTensors(MakeLayers(), device_, {.budget_bytes = kLayerBytes - 1}),
      FailsWith("needs at least 16384 bytes"));
  EXPECT_THAT(PrefetchTensors({{Tensor()}}, device_),
              FailsWith("tensor 0 of layer 0 is undefined"));
  EXPECT_THAT(PrefetchTensors({{target}}, device_),
              FailsWith("not a dense CPU tensor"));
  EXPECT_THAT(PrefetchTensors(MakeLayers(), device_)->Acquire(6),
              FailsWith("no layer 6"));
  EXPECT_EQ(target.min().item<float>(), 1);
}

TEST_F(Copies, PrefetchingKeepsToItsLimitsAndReleasesEverything) {
  for (const auto& [options, layers] :
       std::vector<std::pair<PrefetchOptions, int>>{
           {{.lookahead = 0}, 1},
           {{.lookahead = 3, .cyclic = true}, 4},
           {{.lookahead = 99, .budget_bytes = 2 * kLayerBytes + 1}, 2}}) {
    most_resident_ = 0;
    const MemoryScope scope = OpenMemoryScope(device_).value();
    ASSERT_OK(RunLayers(MakeLayers(), options));
    EXPECT_EQ(most_resident_, (has_streams_ ? layers : 1) * kLayerBytes);
    EXPECT_EQ(scope.Read()->peak_allocated.bytes(), most_resident_ + 2 * 512);
    EXPECT_EQ(Allocated(), 0);
    EXPECT_EQ(machine_.pinned_bytes(), 0);
  }
}

TEST_F(Copies, PrefetchingOverlapsCopiesWithCompute) {
  if (!has_streams_) GTEST_SKIP() << "there is one queue";
  ASSERT_OK(RunLayers(MakeLayers(20)));
  const sim::VirtualTimes times = machine_.times();
  EXPECT_NEAR(absl::FDivDuration(times.copying, times.computing), 1, 0.01);
  const absl::Duration longer = std::max(times.copying, times.computing);
  EXPECT_LE(times.elapsed, longer * 1.05 + longer / 20);
}

TEST_F(Copies, AModuleIsPrefetchedInAnyOrderAndPutBack) {
  torch::nn::Sequential model(
      torch::nn::Linear(4, 4), torch::nn::BatchNorm1d(4),
      torch::nn::Linear(torch::nn::LinearOptions(4, 4).bias(false)));
  model->eval();
  const Tensor weight = model->parameters()[0];
  const void* home = weight.data_ptr();
  {
    const c10::InferenceMode inference;
    Prefetcher prefetcher = PrefetchModule(*model, device_).value();
    const Tensor input = at::randn({2, 4});
    for (const int layer : {0, 1, 2, 0, 2, 2, 1, 0}) {
      ASSERT_OK(prefetcher.EvictAll());
      const Tensor expected = model->begin()[layer].forward(input);
      ASSERT_OK(prefetcher.Acquire(layer));
      EXPECT_TRUE(model->begin()[layer]
                      .forward(input.to(torch_device_))
                      .cpu()
                      .allclose(expected));
    }
    EXPECT_EQ(weight.device(), torch_device_);
  }
  EXPECT_EQ(weight.data_ptr(), home);
  EXPECT_TRUE(weight.requires_grad());
  EXPECT_THAT(PrefetchModule(*model, device_)->Acquire(0),
              FailsWith("NoGradGuard"));
  EXPECT_THAT(PrefetchModule(*model[0], device_), FailsWith("no children"));
}

TEST_F(Copies, AutocastKeepsNoEvictedLayerAlive) {
  torch::nn::Sequential model;
  // Linear would hand autocast a view of its weight, and views are not cached.
  for (int i = 0; i < 8; ++i) model->push_back(torch::nn::Conv1d(64, 64, 1));
  const at::NoGradGuard no_grad;
  Prefetcher prefetcher =
      PrefetchModule(*model, device_, {.lookahead = 0}).value();
  at::autocast::set_autocast_enabled(torch_device_.type(), true);
  Tensor x = at::ones({1, 64, 1}, torch_device_);
  for (int i = 0; i < 8; ++i) {
    EXPECT_OK(prefetcher.Acquire(i));
    x = model->begin()[i].forward(x);
    EXPECT_LT(Allocated(), 2 * kLayerBytes) << i;
  }
  at::autocast::set_autocast_enabled(torch_device_.type(), false);
  at::autocast::clear_cache();
  EXPECT_EQ(x.element_size(), 2);
}

TEST_F(Copies, ADownloadThatWaitsForComputeHoldsUpNoUpload) {
  if (!has_streams_) GTEST_SKIP() << "there is one queue";
  // It takes as long to upload as one mm takes.
  const Tensor batch = at::ones({64, 64}).pin_memory();
  std::vector<AsyncCopy> copies;
  for (int round = 0; round < 10; ++round) {
    copies.push_back(CopyAsync(batch, device_).value());
    const Tensor x =
        copies.back().WaitOn(CurrentStream(device_).value()).value();
    copies.push_back(CopyAsync(x.mm(x)[0].slice(0, 0, 4), Device()).value());
  }
  EXPECT_NEAR(
      absl::FDivDuration(machine_.times().elapsed, absl::Microseconds(1638)),
      11, 0.2);
}

TEST_F(Copies, EachFailureIsAStatusThatLeaksAndHarmsNothing) {
  ASSERT_OK(SetUpDevice(device_));
  const Layers layers = MakeLayers();
  const Tensor large = at::ones({3 * kMiB});
  const Tensor first = layers[0][0].clone();
  const auto everything = [&]() -> absl::Status {
    ACCEL_ASSIGN_OR_RETURN(const Tensor staged, To(large, device_));
    ACCEL_ASSIGN_OR_RETURN(const AsyncCopy upload,
                           CopyAsync(layers[0][0], device_));
    ACCEL_RETURN_IF_ERROR(CopyAsync(staged, device_).status());
    return RunLayers(layers);
  };
  for (const bool lose : {false, true}) {
    int failures = 0;
    for (absl::Status status = absl::UnknownError(""); !status.ok();
         failures += status.ok() ? 0 : 1) {
      ASSERT_OK(machine_.SetFaults(
          lose ? sim::Faults{.lose_device = device_, .lose_after = failures}
               : sim::Faults{.fail_allocation = failures + 1}));
      status = everything();
      ASSERT_OK(machine_.SetFaults({}));
      ASSERT_THAT(status, ::testing::AnyOf(
                              absl::OkStatus(),
                              FailsWith(lose ? "was lost" : "out of memory")));
      // A lost device cannot be waited for, and does nothing more with its
      // memory.
      if (lose) machine_.TakeHazards();
      ASSERT_OK(TearDownDevice(device_));
      EXPECT_EQ(Allocated(), 0);
      EXPECT_EQ(machine_.pinned_bytes(), 0);
    }
    EXPECT_GE(failures, 16);
  }
  EXPECT_TRUE(layers[0][0].equal(first));
  EXPECT_EQ(large.min().item<float>(), 1);
}

// Takes one kind of wait out of accel, through a back end that drops it.
class WithoutOneWait : public Copies {
 protected:
  // Its Synchronize returns at once.
  struct DeafEvent : BackendEvent {
    explicit DeafEvent(std::unique_ptr<BackendEvent> real)
        : real(std::move(real)) {}
    absl::Status Record(StreamId stream) override {
      return real->Record(stream);
    }
    absl::StatusOr<bool> Query() const override { return real->Query(); }
    absl::Status Synchronize() const override { return absl::OkStatus(); }
    absl::StatusOr<absl::Duration> ElapsedSince(
        const BackendEvent& start) const override {
      return real->ElapsedSince(start);
    }
    std::unique_ptr<BackendEvent> real;
  };

  void SetUp() override {
    if (!has_streams_) GTEST_SKIP() << "one queue needs no waits";
    ASSERT_OK(registry_.Register(
        "cpu", "", *DefaultRegistry().Find(DeviceType::kCpu).value()));
    ASSERT_OK(mock_.RegisterIn(registry_));
  }

  void DropWaits(bool of_current_stream) {
    const StreamId current = CurrentStream(device_)->id();
    ON_CALL(*mock_.stream, Wait(0, ::testing::Truly([=](StreamId id) {
                                  return (id == current) == of_current_stream;
                                }),
                                ::testing::_))
        .WillByDefault(Return(absl::OkStatus()));
  }
  void DropHostWaits() {
    ON_CALL(*mock_.stream, NewEvent)
        .WillByDefault([this](int index, Timing timing) {
          return std::make_unique<DeafEvent>(
              real_.stream->NewEvent(index, timing).value());
        });
    ON_CALL(*mock_.stream, Wait)
        .WillByDefault(
            [this](int index, StreamId stream, const BackendEvent& event) {
              return real_.stream->Wait(
                  index, stream, *static_cast<const DeafEvent&>(event).real);
            });
  }
  void DropRecordUse() {
    ON_CALL(*mock_.stream, RecordUse).WillByDefault(Return(absl::OkStatus()));
  }

  // `program` is clean as it is, and has a hazard after `drop`.
  void ExpectNeeded(const std::function<void()>& drop,
                    const std::function<void()>& program) {
    ++cases_;
    for (const bool dropped : {false, true}) {
      if (dropped) drop();
      program();
      EXPECT_EQ(machine_.TakeHazards().empty(), !dropped) << "case " << cases_;
      ASSERT_OK(TearDownDevice(device_, registry_));
      mock_.stream->DelegateTo(real_.stream);
    }
  }

  AsyncCopy Start(const Tensor& source, Device target) {
    return CopyAsync(source, target, std::nullopt, registry_).value();
  }
  Stream Current() { return CurrentStream(device_, registry_).value(); }

  const Backend& real_ = *DefaultRegistry().Find(device_.type()).value();
  const MockBackend mock_{real_};
  Registry registry_;
  int cases_ = 0;
  const Tensor pinned_ = at::ones({64}).pin_memory();
};

TEST_F(WithoutOneWait, ThePrefetcherRaces) {
  const auto run = [&] { ASSERT_OK(RunLayers(MakeLayers(), {}, registry_)); };
  ExpectNeeded([&] { DropWaits(/*of_current_stream=*/true); }, run);
  ExpectNeeded([&] { DropWaits(/*of_current_stream=*/false); }, run);
  ExpectNeeded(
      [&] { DropRecordUse(); },
      [&] {
        Prefetcher prefetcher =
            PrefetchTensors(MakeLayers(), device_, {}, registry_).value();
        Tensor kept = prefetcher.Acquire(0).value()[0];
        ASSERT_OK(prefetcher.EvictAll());
        std::exchange(kept, {}).sum();
        ASSERT_OK(prefetcher.Acquire(2));
      });
  ExpectNeeded(
      [&] {
        ON_CALL(*mock_.stream, Synchronize)
            .WillByDefault(Return(absl::OkStatus()));
      },
      [&] {
        ASSERT_OK(
            PrefetchTensors({{pinned_}}, device_, {}, registry_)->Acquire(0));
        pinned_.zero_();
      });
}

TEST_F(WithoutOneWait, AnAsyncCopyRaces) {
  const auto download = [&] {
    Start(at::ones({64}, torch_device_), Device()).Wait()->sum();
  };
  ExpectNeeded([&] { DropWaits(/*of_current_stream=*/false); }, download);
  ExpectNeeded([&] { DropHostWaits(); }, download);
  ExpectNeeded([&] { DropHostWaits(); },
               [&] {
                 Start(at::ones({64}, torch_device_), Device())
                     .WaitOn(CurrentStream(Device(), registry_).value())
                     ->sum();
               });
  ExpectNeeded([&] { DropWaits(/*of_current_stream=*/true); },
               [&] { Start(pinned_, device_).WaitOn(Current())->sum(); });
  ExpectNeeded([&] { DropHostWaits(); },
               [&] {
                 std::ignore = Start(pinned_, device_);
                 pinned_.zero_();
               });
  for (const bool on_host : {false, true}) {
    ExpectNeeded([&] { DropRecordUse(); },
                 [&] {
                   for (int i = 0; i < 2; ++i)
                     (on_host ? Start(pinned_, device_).Wait()
                              : Start(pinned_, device_).WaitOn(Current()))
                         ->sum();
                 });
  }
}

TEST_F(WithoutOneWait, AStagedUploadRaces) {
  ExpectNeeded(
      [&] { DropHostWaits(); },
      [&] { ASSERT_OK(To(at::ones({10 * kMiB}), device_, {}, registry_)); });
}

// Last, since the policy stays installed.
TEST(InstallCopyPolicy, MakesOnlyUnsafeCopiesBlock) {
  sim::ScopedMachine machine;
  const c10::Device device = machine.torch_device();
  const bool is_mps = device.is_mps();
  const Tensor on_device = at::ones({64}, device);
  const Tensor pinned = at::ones({64}).pin_memory();
  const std::vector<std::function<void()>> copies = {
      [&] { pinned.to(device, true); }, [&] { on_device.copy_(pinned, true); },
      [&] { pinned.copy_(on_device, true); },
      [&] { on_device.to(at::kCPU, true); }};
  const auto blocks = [&](const std::function<void()>& copy) {
    for (int i = 0; i < 20; ++i) on_device.add_(1);
    copy();
    const bool idle = CurrentStream(machine.device())->Query().value();
    EXPECT_OK(SynchronizeAll());
    return idle;
  };
  for (const auto& copy : copies) EXPECT_FALSE(blocks(copy));
  EXPECT_EQ(machine.TakeHazards().empty(), !is_mps);
  ASSERT_OK(InstallCopyPolicy());
  ASSERT_OK(InstallCopyPolicy());
  for (const auto& copy : copies) EXPECT_EQ(blocks(copy), is_mps);
  EXPECT_TRUE(blocks([&] { at::empty({64}).copy_(on_device, true); }));
  for (const int64_t count : {int64_t{64}, 3 * kMiB}) {
    EXPECT_EQ(blocks([&] { at::ones({count}).to(device, true); }),
              (!device.is_cuda() && !device.is_xpu()) ||
                  (count > 64 && machine.profile().name == "rocm"));
  }
}

}  // namespace
}  // namespace accel
