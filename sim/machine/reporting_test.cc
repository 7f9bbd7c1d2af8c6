// When, and on which thread, a hazard's stacks are resolved.
#include <fstream>
#include <memory>
#include <sstream>
#include <thread>
#include <vector>

#include "accel/sim/host/page_faults.h"
#include "accel/sim/host/pages.h"
#include "accel/sim/machine/machine.h"
#include "accel/testing/internal/status_matchers.h"

namespace accel::sim::internal {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::Field;
using ::testing::IsEmpty;

struct Resolution {
  bool under_lock;
  std::thread::id thread;
};
std::vector<Resolution> resolutions;
std::vector<std::unique_ptr<Stack>> stacks;

class SpyStack final : public Stack {
  std::vector<Frame> Resolve() const override {
    resolutions.push_back(
        {MachineLock::HeldByThisThread(), std::this_thread::get_id()});
    return {{.function = "Helper"},
            {.file = "train.py", .line = 12, .owner = Frame::Owner::kUser}};
  }
};

class Reporting : public ::testing::Test {
 protected:
  void Start(bool listen) {
    resolutions.clear();
    const HazardLog::Listener listener = [this](const Finding& finding) {
      heard_.push_back(finding.hazard);
    };
    machine_ =
        Machine::Create(
            "cuda=1", {.trace_file = trace_}, {}, listen ? listener : nullptr,
            []() -> const Stack* {
              return stacks.emplace_back(std::make_unique<SpyStack>()).get();
            })
            .value();
  }

  StreamRef Stream(int64_t id) {
    return {machine_->drivers()[0]->devices()[0].get(), id};
  }

  void WriteOn(int64_t stream) {
    Access access{{4096, 8}, Action::kWrites};
    machine_->streams().Submit(Stream(stream),
                               {.name = "write", .accesses = {&access, 1}});
  }

  void RaceOnTheHost() {
    HostMemory& host = machine_->host_memory();
    auto* pinned = static_cast<char*>(host.AllocatePinned(64).value());
    HostCopy upload{*host.FindPinned(pinned), {{AddressOf(pinned), 64}}};
    HandlePageFaults(std::shared_ptr<PageFaultDelegate>(
        machine_, &machine_->host_touches()));
    host.WithUnguarded(upload, [&] {
      machine_->streams().Submit(Stream(0),
                                 {.name = "upload", .host_ends = {&upload, 1}});
    });
    *static_cast<volatile char*>(pinned) = 1;
  }

  const std::string trace_ = ::testing::TempDir() + "/trace.json";
  std::vector<Hazard> heard_;
  std::shared_ptr<Machine> machine_;
};

TEST_F(Reporting, AnnouncesARaceOnceTheLockIsReleased) {
  Start(/*listen=*/true);
  WriteOn(0);
  WriteOn(1);
  ASSERT_EQ(heard_.size(), 1);
  EXPECT_EQ(heard_[0].second.location, "train.py:12");
  EXPECT_THAT(resolutions, ElementsAre(Field(&Resolution::under_lock, false),
                                       Field(&Resolution::under_lock, false)));
}

TEST_F(Reporting, CountsOtherStacksThatEndAtTheSameLinesAsOne) {
  Start(/*listen=*/true);
  for (const int64_t stream : {0, 1, 0}) WriteOn(stream);
  EXPECT_EQ(heard_.size(), 1);
  EXPECT_THAT(machine_->TakeHazards(), ElementsAre(Field(&Hazard::count, 2)));
}

TEST_F(Reporting, AnnouncesAPageFaultFromAnotherThreadBeforeTheProgramGoesOn) {
  Start(/*listen=*/true);
  RaceOnTheHost();
  EXPECT_THAT(heard_,
              ElementsAre(Field(&Hazard::kind, HazardKind::kHostWrite)));
  ASSERT_EQ(resolutions.size(), 2);
  EXPECT_THAT(resolutions,
              Each(Field(&Resolution::thread,
                         ::testing::Ne(std::this_thread::get_id()))));
}

TEST_F(Reporting, ResolvesNothingUntilSomeoneAsks) {
  Start(/*listen=*/false);
  WriteOn(0);
  WriteOn(1);
  RaceOnTheHost();
  EXPECT_THAT(resolutions, IsEmpty());
  ASSERT_OK(machine_->Finish());
  EXPECT_THAT((std::ostringstream() << std::ifstream(trace_).rdbuf()).str(),
              ::testing::HasSubstr("train.py:12"));
  EXPECT_EQ(machine_->TakeHazards().size(), 2);
  EXPECT_THAT(resolutions, Each(Field(&Resolution::under_lock, false)));
}

}  // namespace
}  // namespace accel::sim::internal
