// Shared state under several threads. It links no LibTorch, so that
// ThreadSanitizer sees all of it. memory_test does the same for the tracker and
// the pinned pool.
#include <atomic>
#include <functional>
#include <thread>
#include <vector>

#include "absl/strings/str_cat.h"

#include "accel/sim/machine/active_machine.h"
#include "accel/sim/machine/machine.h"
#include "accel/stream/emulation.h"
#include "accel/testing/internal/status_matchers.h"
#include "accel/testing/mocks.h"

namespace accel {
namespace {

using enum DeviceType;
using sim::internal::Block;
using sim::internal::Machine;
using sim::internal::StreamRef;

constexpr int kThreads = 4;

void OnEachThread(const std::function<void(int)>& work) {
  std::vector<std::jthread> threads(kThreads);
  for (int i = 0; i < kThreads; ++i) threads[i] = std::jthread(work, i);
}

TEST(Registry, LetsExactlyOneThreadTakeAName) {
  Registry registry{Environment()};
  std::atomic<int> winners = 0;
  OnEachThread([&](int) {
    for (int i = 0; i < 8; ++i) {
      const std::string name = absl::StrCat("vendor", i);
      const DeviceType type = RegisterDeviceType(name).value();
      winners += registry.Register(name, "", MockBackend(type).backend()).ok();
      EXPECT_EQ(registry.Find(type).value()->device->type(), type);
      EXPECT_THAT(ParseDevice(name), IsOkAndHolds(Device(type)));
    }
  });
  EXPECT_EQ(winners, 8);
  EXPECT_EQ(registry.List().size(), 8);
}

TEST(Registry, KeepsABackEndValidWhileAnotherThreadOverridesIt) {
  Registry registry{Environment()};
  ASSERT_OK(MockBackend(kCuda, 1).RegisterIn(registry));
  OnEachThread([&](int thread) {
    for (int i = 0; i < 50; ++i) {
      if (thread == 0) {
        EXPECT_OK(MockBackend(kCuda, 2).RegisterIn(registry));
      }
      const internal::Located at =
          registry.internal_table().Locate(Device(kCuda, 0)).value();
      EXPECT_OK(at.state->tracker(0).Read());
      EXPECT_EQ(at.state->TransferStream(0, internal::Direction::kUpload),
                at.state->TransferStream(0, internal::Direction::kUpload));
      EXPECT_THAT(registry.List().at(0).backend->device->DeviceCount(),
                  ::testing::AnyOf(1, 2));
    }
  });
}

TEST(EmulatedStreams, AreCurrentForOneThreadOnly) {
  const std::unique_ptr<StreamBackend> streams = EmulateStreams(nullptr);
  OnEachThread([&](int) {
    for (int i = 0; i < 200; ++i) {
      const StreamId mine = streams->NewStream(0, 0).value();
      EXPECT_THAT(streams->ExchangeStream(0, mine), IsOkAndHolds(0));
      EXPECT_THAT(streams->ExchangeStream(0, 0), IsOkAndHolds(mine));
    }
  });
}

TEST(ActiveMachine, StaysValidForAThreadThatHoldsIt) {
  OnEachThread([](int thread) {
    for (int i = 0; i < 300; ++i) {
      if (thread == 0) {
        sim::internal::SetActiveMachine(
            Machine::Create("cuda=2", {}, {}).value());
        sim::internal::SetActiveMachine(nullptr);
      } else if (const auto machine = sim::internal::HoldActiveMachine()) {
        EXPECT_EQ(machine->driver(kCuda)->devices().size(), 2);
      }
    }
  });
}

class Checker : public ::testing::Test {
 protected:
  StreamRef NewStream() {
    EXPECT_OK(machine_->Use(device_));
    return {&device_, machine_->streams().New(device_, 0).value()};
  }

  void Touch(StreamRef stream, Block* block, bool writes) {
    using enum sim::internal::Action;
    sim::internal::Access access{
        {reinterpret_cast<int64_t>(block->data()), 256},
        writes ? kWrites : kReads,
        {block->allocation}};
    machine_->streams().Submit(stream,
                               {.name = "touch", .accesses = {&access, 1}});
  }

  const std::shared_ptr<Machine> machine_ =
      Machine::Create("cuda=1", {}, {}).value();
  sim::internal::SimDevice& device_ = *machine_->driver(kCuda)->devices()[0];
  const StreamRef home_ = NewStream();
  Block* const shared_ = machine_->allocators().Allocate(home_, 256).value();
};

TEST_F(Checker, IsSilentWhenEachThreadOrdersItsOwnWork) {
  Touch(home_, shared_, /*writes=*/true);
  OnEachThread([&](int) {
    const StreamRef producer = NewStream();
    const StreamRef consumer = NewStream();
    machine_->streams().Wait(producer, machine_->streams().Record(home_));
    for (int i = 0; i < 500; ++i) {
      Block* block = machine_->allocators().Allocate(producer, 256).value();
      Touch(producer, shared_, /*writes=*/false);
      Touch(producer, block, /*writes=*/true);
      machine_->streams().Wait(consumer, machine_->streams().Record(producer));
      Touch(consumer, block, /*writes=*/false);
      machine_->allocators().RecordStream(*block, consumer);
      machine_->allocators().Free(device_, block);
      if (i % 100 == 0) machine_->streams().Synchronize(consumer);
    }
  });
  EXPECT_THAT(machine_->TakeHazards(), ::testing::IsEmpty());
}

TEST_F(Checker, ReportsEveryThreadThatWritesWithoutWaiting) {
  Touch(home_, shared_, /*writes=*/true);
  OnEachThread([&](int) { Touch(NewStream(), shared_, /*writes=*/true); });
  int64_t races = 0;
  for (const sim::Hazard& hazard : machine_->TakeHazards()) {
    EXPECT_EQ(hazard.kind, sim::HazardKind::kStreamRace);
    races += hazard.count;
  }
  EXPECT_EQ(races, kThreads * (kThreads + 1) / 2) << "one for each pair";
}

}  // namespace
}  // namespace accel
