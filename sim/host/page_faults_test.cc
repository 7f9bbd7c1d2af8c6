#include "accel/sim/host/page_faults.h"

#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <memory>

#include "gtest/gtest.h"

#include "accel/sim/host/pages.h"

namespace accel::sim::internal {
namespace {

// Guards one page, on which only the first byte races.
struct OnePage final : PageFaultDelegate {
  OnePage() { Protect(PROT_NONE); }

  void Protect(int protection) const {
    mprotect(page.get(), PageBytes(), protection);
  }

  TouchVerdict Judge(const HostTouch& touch) override {
    const int64_t offset = AddressOf(touch.address) - AddressOf(page.get());
    if (offset < 0 || offset >= PageBytes()) return TouchVerdict::kUnguarded;
    ++judged;
    if (offset == 0) return TouchVerdict::kRace;
    Protect(PROT_READ | PROT_WRITE);
    return TouchVerdict::kAllowed;
  }
  void ClosePage(const void* /*address*/) override { Protect(PROT_NONE); }
  void Report(const HostTouch& touch) override {
    ++(touch.writes ? writes : reads);
    Protect(PROT_READ | PROT_WRITE);
  }

  const Pages page = MapPages(PageBytes());
  volatile char* const bytes = page.get();
  std::atomic<int> judged = 0;
  std::atomic<int> reads = 0;
  std::atomic<int> writes = 0;
};

std::shared_ptr<OnePage> Watch(bool (*is_helper)() = [] { return false; }) {
  auto delegate = std::make_shared<OnePage>();
  HandlePageFaults(delegate, is_helper);
  return delegate;
}

void WriteToAProtectedPage() { OnePage().bytes[0] = 1; }

TEST(PageFaults, ReportARaceAndLetTheWriteHappen) {
  const auto watched = Watch();
  watched->bytes[0] = 7;
  EXPECT_EQ(watched->writes, 1);
  EXPECT_EQ(watched->bytes[0], 7);
}

#if defined(__x86_64__)
TEST(PageFaults, LetOneInstructionThroughAndThenGuardThePageAgain) {
  const auto watched = Watch();
  watched->bytes[100] = 7;
  EXPECT_EQ(watched->bytes[100], 7);
  EXPECT_EQ(watched->judged, 2);
  EXPECT_EQ(watched->reads + watched->writes, 0);
  EXPECT_EQ(watched->bytes[0], 0);
  EXPECT_EQ(watched->reads, 1);
}
#endif

TEST(PageFaults, MakeAHelperThreadWaitButNotForEver) {
  const auto watched = Watch([] { return true; });
  watched->bytes[0] = 7;
  EXPECT_GT(watched->judged, 1);
  EXPECT_EQ(watched->writes, 1);
}

TEST(PageFaults, LeaveARealCrashACrash) {
  EXPECT_EXIT(
      {
        signal(SIGSEGV, SIG_DFL);
        const auto watched = Watch();
        WriteToAProtectedPage();
      },
      ::testing::KilledBySignal(SIGSEGV), "");
}

TEST(PageFaults, PassOtherFaultsToTheProgramsOwnHandler) {
  for (const bool delegate_lives : {true, false}) {
    EXPECT_EXIT(
        {
          signal(SIGSEGV, [](int) { _exit(3); });
          auto watched = Watch();
          if (!delegate_lives) watched.reset();
          WriteToAProtectedPage();
        },
        ::testing::ExitedWithCode(3), "");
  }
}

TEST(PageFaults, PassTheProgramsOwnTrapsOn) {
  EXPECT_EXIT(
      {
        signal(SIGTRAP, [](int) { _exit(4); });
        const auto watched = Watch();
        raise(SIGTRAP);
      },
      ::testing::ExitedWithCode(4), "");
}

}  // namespace
}  // namespace accel::sim::internal
