#include "accel/sim/host/page_faults.h"

#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <memory>
#include <thread>
#include <vector>

#include "gtest/gtest.h"

#include "accel/sim/host/guardable_memory.h"
#include "accel/sim/host/pages.h"
#include "accel/sim/host/watched_pages.h"

namespace accel::sim::internal {
namespace {

// Guards one page, on which only the first byte races.
struct OnePage final : PageFaultDelegate {
  // A touch of this byte finds that the guard is no longer needed.
  static constexpr int kFinished = 7;

  OnePage() {
    page[0] = 0;
    Protect(PROT_NONE);
  }

  void Protect(int protection) const {
    ProtectPages(PageAround(page), protection);
  }

  TouchVerdict Judge(const HostTouch& touch) override {
    const int64_t offset = AddressOf(touch.address) - AddressOf(page);
    if (offset < 0 || offset >= PageBytes()) return TouchVerdict::kUnguarded;
    ++judged;
    if (offset == 0) return TouchVerdict::kRace;
    Protect(PROT_READ | PROT_WRITE);
    return offset == kFinished ? TouchVerdict::kUnguarded
                               : TouchVerdict::kAllowed;
  }
  void ClosePage(const void* /*address*/) override { Protect(PROT_NONE); }
  TouchVerdict Report(const HostTouch& touch) override {
    ++(touch.writes ? writes : reads);
    Protect(PROT_READ | PROT_WRITE);
    return TouchVerdict::kUnguarded;
  }

  char* const page = AllocateGuardable(PageBytes());
  volatile char* const bytes = page;
  std::atomic<int> judged = 0;
  std::atomic<int> reads = 0;
  std::atomic<int> writes = 0;
};

std::shared_ptr<OnePage> Watch(bool (*is_helper)() = [] { return false; }) {
  auto delegate = std::make_shared<OnePage>();
  HandlePageFaults(delegate);
  RecognizeHelperThreads(is_helper);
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

TEST(PageFaults, NeverTireOfAGuardThatIsLiftedAtOneAddress) {
  const auto watched = Watch();
  for (int step = 0; step < 5000; ++step) {
    watched->Protect(PROT_NONE);
    watched->bytes[OnePage::kFinished] = 1;
  }
  EXPECT_EQ(watched->judged, 5000);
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

TEST(PageFaults, ReachAThreadThatBlocksAllSignals) {
  const auto watched = Watch();
  std::thread([&watched] {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, nullptr);
    watched->bytes[100] = 1;
    watched->bytes[0] = 1;
  }).join();
  EXPECT_EQ(watched->writes, 1);
}

TEST(PageFaults, ReachAHandlerThatRunsUnderTheMaskOfAWait) {
  static std::shared_ptr<OnePage> watched;
  watched = Watch();
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, &before);
  signal(SIGUSR1, [](int) { watched->bytes[0] = 1; });
  raise(SIGUSR1);
  sigdelset(&all, SIGUSR1);
  sigsuspend(&all);
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  EXPECT_EQ(watched->writes, 1);
  watched.reset();
}

TEST(PageFaults, ReachTheProgramsOwnHandlerButEndOneThatCrashes) {
  static std::shared_ptr<OnePage> watched;
  EXPECT_EXIT(
      {
        watched = Watch();
        signal(SIGSEGV, [](int) {
          watched->bytes[0] = 1;
          std::fputs("once", stderr);
          WriteToAProtectedPage();
        });
        WriteToAProtectedPage();
      },
      ::testing::KilledBySignal(SIGSEGV), "^once$");
}

TEST(PageFaults, AreKeptFromAHandlerThatIsInstalledLater) {
  EXPECT_EXIT(
      {
        const auto watched = Watch();
        signal(SIGSEGV, [](int) { _exit(3); });
        watched->bytes[100] = 1;
        watched->bytes[0] = 1;
        _exit(watched->writes);
      },
      ::testing::ExitedWithCode(1), "");
}

TEST(PageFaults, LetAHandlerChainToTheOneBeforeIt) {
  static struct sigaction before;
  EXPECT_EXIT(
      {
        signal(SIGSEGV, SIG_DFL);
        auto watched = Watch();
        struct sigaction chaining{};
        chaining.sa_handler = [](int) {
          std::fputs("once", stderr);
          sigaction(SIGSEGV, &before, nullptr);
          raise(SIGSEGV);
        };
        sigaction(SIGSEGV, &chaining, &before);
        watched = Watch();
        WriteToAProtectedPage();
      },
      ::testing::KilledBySignal(SIGSEGV), "^once$");
}

int Overflow(int given) {
  const volatile int depth = given;
  return depth < 0 ? 0 : Overflow(depth + 1) * depth + 1;
}

TEST(PageFaults, LeaveAStackOverflowToTheHandlerOnTheAlternateStack) {
  const auto race_and_overflow = [] {
    const auto watched = Watch();
    std::vector<char> memory(SIGSTKSZ);
    const stack_t stack{.ss_sp = memory.data(), .ss_size = memory.size()};
    sigaltstack(&stack, nullptr);
    struct sigaction action{};
    action.sa_handler = [](int) { _exit(5); };
    action.sa_flags = SA_ONSTACK;
    sigaction(SIGSEGV, &action, nullptr);
    watched->bytes[0] = 1;
    if (watched->writes == 1) Overflow(0);
  };
  EXPECT_EXIT(std::thread(race_and_overflow).join(),
              ::testing::ExitedWithCode(5), "");
}

}  // namespace
}  // namespace accel::sim::internal
