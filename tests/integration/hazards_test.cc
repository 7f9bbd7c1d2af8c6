// The checker's reports and its silences. examples/hazards has the common
// faults.
#include <fstream>
#include <set>

#include "ATen/ATen.h"
#include "absl/strings/str_cat.h"
#include "gtest/gtest-spi.h"
#include "nlohmann/json.hpp"

#include "accel/examples/hazards/streams.h"
#include "accel/testing/sim.h"

namespace {

using accel::sim::HazardKind;
using accel::sim::IsHazard;
using accel::sim::ScopedMachine;
using at::Tensor;
using gallery::CurrentStream;
using gallery::NewStream;
using gallery::On;
using gallery::Wait;
using ::testing::ElementsAre;
using ::testing::EndsWith;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

class Hazards : public ::testing::Test {
 protected:
  Tensor Ready(const Tensor& values = at::ones({8, 8})) {
    return values.to(device_);
  }
  void ExpectSilence() { EXPECT_THAT(machine_.TakeHazards(), IsEmpty()); }
  void ExpectOne(HazardKind kind) {
    EXPECT_THAT(machine_.TakeHazards(), ElementsAre(IsHazard(kind)));
  }

  ScopedMachine machine_;
  const c10::Device device_ = machine_.torch_device();
  const c10::Stream main_ = CurrentStream(device_);
  const c10::Stream side_ = NewStream(device_);
  const Tensor x_ = Ready();
};

std::string Line(int line) { return absl::StrCat("hazards_test.cc:", line); }

TEST_F(Hazards, NameBothAccessesAndAreFolded) {
  int line = 0;
  for (int i = 0; i < 3; ++i) {
    line = __LINE__ + 1;
    On(side_, [&] { x_.add_(1); });
    x_.neg();
    Wait(side_, main_);
  }
  const auto hazards = machine_.TakeHazards();
  ASSERT_THAT(hazards, ElementsAre(IsHazard(HazardKind::kStreamRace)));
  EXPECT_EQ(hazards[0].count, 3);
  EXPECT_EQ(hazards[0].tensor, "Float[8, 8] on " + device_.str());
  EXPECT_EQ(hazards[0].first.op, "aten::add_");
  EXPECT_EQ(hazards[0].second.op, "aten::neg");
  EXPECT_THAT(hazards[0].first.stream, EndsWith("stream 1"));
  EXPECT_THAT(hazards[0].first.location, EndsWith(Line(line)));
  EXPECT_THAT(hazards[0].second.location, EndsWith(Line(line + 1)));
  EXPECT_THAT(hazards[0].fix, HasSubstr("event.block"));
  EXPECT_THAT(hazards[0].allocated_at, HasSubstr("hazards_test.cc:"));
}

TEST_F(Hazards, NameTheHostsOperatorEvenWhenItRunsOnManyThreads) {
  const Tensor host = at::ones({1 << 20}).pin_memory();
  host.to(device_, /*non_blocking=*/true);
  host.mul_(2);
  const auto hazards = machine_.TakeHazards();
  ASSERT_THAT(hazards, ElementsAre(IsHazard(HazardKind::kHostWrite)));
  EXPECT_EQ(hazards[0].second.op, "aten::mul_");
  EXPECT_THAT(hazards[0].second.location, EndsWith(Line(__LINE__ - 4)));
}

TEST_F(Hazards, EveryWayOfWaitingIsSilent) {
  const Tensor other = Ready();
  const Tensor mask = Ready(at::ones({8}, at::kBool));
  const std::vector<std::function<void()>> waits_on_side = {
      [&] { side_.synchronize(); },
      [&] { c10::impl::VirtualGuardImpl(device_.type()).synchronizeDevice(0); },
      [&] {
        while (!side_.query()) {
        }
      },
      [&] {
        const c10::Stream middle = NewStream(device_);
        Wait(middle, side_);
        Wait(main_, middle);
      },
      [&] { other.sum().item(); },
      [&] { other.cpu(); },
      [&] { at::ones({1}).to(device_); },
      [&] { other.nonzero(); },
      [&] { other.equal(other); },
      [&] { other.index({mask}); },
      [&] { other.masked_select(mask); },
  };
  for (size_t i = 0; i < waits_on_side.size(); ++i) {
    SCOPED_TRACE(i);
    On(side_, [&] { x_.add_(1); });
    On(side_, waits_on_side[i]);
    x_.add_(1);
    main_.synchronize();
    ExpectSilence();
  }
}

TEST_F(Hazards, WhatOnlyLooksLikeAWaitIsReported) {
  const Tensor other = Ready();
  const Tensor rows = Ready(at::arange(2));
  const std::vector<std::function<void()>> no_waits = {
      [&] { side_.query(); },
      [&] { main_.synchronize(); },
      [&] { other.index({rows}); },
      [&] { other.to(at::kCPU, /*non_blocking=*/true); },
      [&] { c10::impl::VirtualGuardImpl(device_.type()).synchronizeDevice(1); },
  };
  for (size_t i = 0; i < no_waits.size(); ++i) {
    SCOPED_TRACE(i);
    On(side_, [&] { x_.add_(1); });
    On(side_, no_waits[i]);
    x_.add_(1);
    ExpectOne(HazardKind::kStreamRace);
    main_.synchronize();
    side_.synchronize();
  }
}

TEST_F(Hazards, ConcurrentReadsDisjointBytesAndMetadataAreSilent) {
  const Tensor first_row = Ready(at::zeros({1}, at::kLong));
  const Tensor last_row = Ready(at::full({1}, 7, at::kLong));
  const Tensor y = Ready();
  const Tensor z = Ready();
  On(side_, [&] {
    x_.sum();
    y.slice(1, 0, 8, 2).zero_();
    z.index_fill_(0, first_row, 3);
  });
  x_.sum();
  y.slice(1, 1, 8, 2).zero_();
  z.index_put_({last_row}, at::full({}, 2.0F));
  z.index_select(0, last_row);
  y.t().unsqueeze(0).expand({2, 8, 8}).detach().view({2, 8, 8});
  y.view({-1}).resize_({8}).split(2);
  at::empty_like(y);
  at::zeros_like(y);
  ExpectSilence();
  z.index_select(0, first_row);
  ExpectOne(HazardKind::kStreamRace);
}

// Running each call on the CPU shows which elements it uses.
TEST_F(Hazards, IndexedCallsTouchOnlyTheElementsThatTheyName) {
  const Tensor rows = at::tensor({3, 0}, at::kLong);
  const Tensor each = at::tensor({2, 0, 1, 3}, at::kLong).view({2, 2});
  const Tensor mask = at::tensor({0, 1, 0, 1}).to(at::kBool);
  using Call = std::function<Tensor(Tensor)>;
  const auto near = [](const Tensor& x, const Tensor& other) {
    return other.to(x.device());
  };
  const std::vector<Call> calls = {
      [&](const Tensor& x) { return x.index_select(-1, near(x, rows)); },
      [&](const Tensor& x) { return x.gather(1, near(x, each)); },
      [&](const Tensor& x) {
        return x.gather(0, near(x, rows).view({2, 1}).expand({2, 3}));
      },
      [&](const Tensor& x) { return x.take(near(x, each * -3)); },
      [&](const Tensor& x) {
        return x.index({near(x, rows - 4), near(x, each)});
      },
      [&](const Tensor& x) {
        return x.index({at::indexing::Slice(), near(x, mask)});
      },
      [&](const Tensor& x) { return at::embedding(x, near(x, rows)); },
      [&](const Tensor& x) { return x.scatter_(0, near(x, each), 0); },
      [&](const Tensor& x) {
        return x.scatter_add_(1, near(x, each), near(x, at::ones({2, 2})));
      },
      [&](Tensor x) { return x.index_put_({near(x, rows), near(x, each)}, 0); },
      [&](const Tensor& x) {
        return x.index_copy_(1, near(x, rows), near(x, at::zeros({4, 2})));
      },
      [&](const Tensor& x) {
        return x.put_(near(x, rows), near(x, at::zeros({2})));
      }};
  // The gaps between its rows show whether strides are heeded.
  const auto grid = [](const Tensor& values) {
    return values.view({4, 6}).slice(1, 1, 5);
  };
  const Tensor numbers = at::arange(1, 25, at::kFloat);
  for (size_t i = 0; i < calls.size(); ++i) {
    const Tensor changed = numbers.clone();
    const Tensor result = calls[i](grid(changed));
    const Tensor used = result.is_alias_of(changed) ? changed != numbers
                                                    : at::isin(numbers, result);
    const Tensor cache = Ready(numbers);
    for (int64_t element = 0; element < numbers.numel(); ++element) {
      On(side_, [&] { cache[element].zero_(); });
      calls[i](grid(cache));
      EXPECT_EQ(machine_.TakeHazards().empty(), !used[element].item<bool>())
          << "call " << i << ", element " << element;
      side_.synchronize();
      main_.synchronize();
    }
  }
}

TEST_F(Hazards, AutogradOrdersItsOwnStreams) {
  const Tensor weights = Ready().requires_grad_();
  const Tensor hidden = weights.mm(x_);
  Wait(side_, main_);
  const Tensor squared = On(side_, [&] { return hidden.square(); });
  hidden.record_stream(side_);
  Wait(main_, side_);
  squared.sum().backward();
  EXPECT_EQ(weights.grad().sum().item<float>(), 8192);
  ExpectSilence();
}

TEST_F(Hazards, OtherBytesOfAPinnedPageStayUsable) {
  const Tensor host = at::zeros({64}).pin_memory();
  host.slice(0, 32).copy_(x_.view({-1}).slice(0, 32), /*non_blocking=*/true);
  host.slice(0, 0, 32).fill_(2);
  EXPECT_EQ(host.const_data_ptr<float>()[31], 2);
  ExpectSilence();
  EXPECT_EQ(host.const_data_ptr<float>()[32], 1);
  ExpectOne(HazardKind::kHostRead);
}

TEST_F(Hazards, AWideMoveThatStartsBesideACopyIsSeen) {
  const Tensor host = at::zeros({64}).pin_memory();
  host[3].copy_(x_.sum(), /*non_blocking=*/true);
  host.fill_(2);
  ExpectOne(HazardKind::kHostWrite);
}

TEST_F(Hazards, ResultsOfUnknownSizeAndRunningStatisticsAreWrites) {
  On(side_, [&] { return x_.nonzero(); }).sum();
  ExpectOne(HazardKind::kStreamRace);
  const Tensor mean = Ready(at::zeros({8}));
  const Tensor variance = Ready(at::ones({8}));
  for (const bool training : {false, true}) {
    side_.synchronize();
    On(side_, [&] {
      return at::batch_norm(x_, {}, {}, mean, variance, training, 0.1, 1e-5,
                            false);
    });
    mean.sum().item();
    EXPECT_EQ(machine_.TakeHazards().size(), training ? 1 : 0);
  }
}

TEST_F(Hazards, ASourceMayBeReadAndAPageableOneReused) {
  const Tensor pinned = at::ones({64}).pin_memory();
  pinned.to(device_, /*non_blocking=*/true);
  EXPECT_EQ(pinned.sum().item<float>(), 64);
  const Tensor pageable = at::ones({64});
  pageable.to(device_, /*non_blocking=*/true);
  pageable.zero_();
  ExpectSilence();
}

TEST_F(Hazards, StreamsRaceOnPinnedMemoryToo) {
  const Tensor host = x_.to(at::kCPU, /*non_blocking=*/true);
  On(side_, [&] { host.to(device_, /*non_blocking=*/true); });
  ExpectOne(HazardKind::kStreamRace);
}

TEST_F(Hazards, RecordingAThirdStreamDoesNotHideAReuse) {
  const c10::Stream third = NewStream(device_);
  On(third, [&] {
    for (int i = 0; i < 100; ++i) x_.add_(1);
  });
  {
    const Tensor dropped = Ready();
    On(side_, [&] { dropped.sum(); });
    dropped.record_stream(third);
  }
  ExpectSilence();
  Ready();
  ExpectOne(HazardKind::kBlockReuse);
}

TEST_F(Hazards, FreeingPinnedMemoryIsSafeIfLibTorchCanFindItsBuffer) {
  const auto upload_and_free = [&](Tensor (*part_of)(const Tensor&)) {
    const Tensor owner = at::ones({64}).pin_memory();
    part_of(owner).to(device_, /*non_blocking=*/true);
  };
  upload_and_free([](const Tensor& owner) { return owner.slice(0, 8); });
  upload_and_free([](const Tensor& owner) {
    return at::from_blob(owner.data_ptr(), {32});
  });
  ExpectSilence();
  upload_and_free([](const Tensor& owner) {
    return at::from_blob(owner.data_ptr(), {32}).slice(0, 8);
  });
  ExpectOne(HazardKind::kFreedSource);
}

TEST_F(Hazards, AnIndexOnTheCpuIsUploadedAfterItsOwnDownload) {
  const Tensor rows = Ready(at::arange(2));
  x_.index({rows.to(at::kCPU, /*non_blocking=*/true)});
  x_.index_put_({rows.to(at::kCPU, /*non_blocking=*/true)}, x_[7].clone());
  ExpectSilence();
}

TEST_F(Hazards, AnOutputThatGrowsReadsItsOldMemory) {
  const Tensor buffer = Ready(at::ones({4}));
  On(side_, [&] { buffer.zero_(); });
  Tensor out = buffer.slice(0, 4, 4);
  at::neg_out(out, x_);
  ExpectOne(HazardKind::kStreamRace);
}

TEST(Trace, HasLanesArrowsCountersAndHazards) {
  const std::string path = ::testing::TempDir() + "/trace.json";
  {
    ScopedMachine machine({.trace_file = path});
    const c10::Device device = machine.torch_device();
    const c10::Stream side = NewStream(device);
    const Tensor x = On(side, [&] {
      return at::ones({4}).pin_memory().to(device, /*non_blocking=*/true);
    });
    x.neg();
    Wait(CurrentStream(device), side);
    EXPECT_EQ(machine.TakeHazards().size(), 1);
  }
  std::multiset<std::string> seen;
  const auto trace = nlohmann::json::parse(std::ifstream(path));
  for (const auto& event : trace["traceEvents"])
    seen.insert(event["ph"].get<std::string>() + " " +
                event["name"].get<std::string>());
  EXPECT_EQ(seen.count("M thread_name"), 3);
  EXPECT_THAT(seen,
              ::testing::IsSupersetOf({"X aten::copy_", "X aten::neg", "s wait",
                                       "f wait", "i hazard: stream-race"}));
  EXPECT_THAT(seen, ::testing::Contains(EndsWith(":0 memory")));
}

TEST(Fixture, FailsTheTestForAHazardThatWasNotTaken) {
  EXPECT_NONFATAL_FAILURE(
      {
        const ScopedMachine machine;
        at::ones({4}, machine.torch_device())
            .to(at::kCPU, /*non_blocking=*/true)
            .sum();
      },
      "accel: hazard: host-read");
}

}  // namespace
