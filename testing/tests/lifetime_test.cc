// The ends of things: a process's exit, a fork, and a machine's end.
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <optional>
#include <thread>

#include "ATen/ops/empty.h"
#include "ATen/ops/ones.h"
#include "absl/log/absl_check.h"

#include "accel/device/accel.h"
#include "accel/testing/internal/status_matchers.h"
#include "accel/testing/sim.h"

const pid_t kFirstProcess = getpid();

// To LeakSanitizer, a forked child has lost the memory of its parent's threads.
// NOLINTNEXTLINE(bugprone-reserved-identifier)
extern "C" int __lsan_is_turned_off() { return getpid() != kFirstProcess; }

namespace accel {
namespace {

using ::testing::ExitedWithCode;

// Destroyed after the main thread's thread_local objects, and after accel's
// exit handlers.
struct Leftovers {
  ~Leftovers() {
    if (!download) return;
    ABSL_CHECK_EQ(download->Wait()->sum().item<float>(), 1024);
    ABSL_CHECK_OK(GetMemoryStats(device));
    ABSL_CHECK_OK(SynchronizeAll());
  }

  Device device;
  std::optional<StreamGuard> on_cpu;
  std::optional<StreamGuard> on_device;
  std::optional<MemoryScope> scope;
  std::optional<AsyncCopy> upload;
  std::optional<AsyncCopy> download;
  std::optional<Prefetcher> prefetcher;
} leftovers;

[[noreturn]] void ExitInTheMiddleOfEverything(const char* spec) {
  const sim::ScopedMachine machine(spec);
  const Device device = leftovers.device = machine.device();
  leftovers.on_cpu.emplace(MakeStreamGuard(*NewStream(Device())).value());
  leftovers.on_device.emplace(MakeStreamGuard(*NewStream(device)).value());
  leftovers.scope.emplace(OpenMemoryScope(device).value());
  const at::Tensor staged = To(at::ones({3 << 20}), device).value();
  leftovers.upload.emplace(CopyAsync(at::ones({1024}), device).value());
  leftovers.download.emplace(
      CopyAsync(staged.slice(0, 0, 1024), Device()).value());
  leftovers.prefetcher.emplace(
      PrefetchTensors({{at::ones({8})}, {at::ones({8})}}, device).value());
  ABSL_CHECK_OK(leftovers.prefetcher->Acquire(0));
  // Lets a sampler get going.
  std::this_thread::sleep_for(std::chrono::milliseconds(5));
  std::exit(0);
}

TEST(Exit, IsCleanWithLiveStreamsSamplersAndCopies) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  for (const char* spec : {"cuda", "xpu", "mps", "mps:legacy", "mlu:legacy"})
    EXPECT_EXIT(ExitInTheMiddleOfEverything(spec), ExitedWithCode(0), "^$")
        << spec;
}

TEST(Fork, LeavesTheChildNoLockOfABusyThread) {
#ifdef __SANITIZE_ADDRESS__
  GTEST_SKIP() << "AddressSanitizer's own allocator does not survive this";
#endif
  const std::vector<bool (*)()> calls = {
      [] { return GetMemoryStats(Device()).ok(); },
      [] { return BestDevice().ok(); },
      [] { return at::empty({4}).defined(); }};
  std::vector<std::jthread> threads;
  for (const auto call : calls) {
    ASSERT_TRUE(call());
    threads.emplace_back([call](const std::stop_token& stop) {
      while (!stop.stop_requested()) call();
    });
  }
  for (int i = 0; i < 40; ++i) {
    const pid_t child = fork();
    if (child == 0) {
      alarm(10);
      _exit(std::ranges::all_of(calls, [](auto call) { return call(); }) ? 0
                                                                         : 1);
    }
    int status = -1;
    waitpid(child, &status, 0);
    ASSERT_EQ(status, 0) << "fork " << i;
  }
}

TEST(Fork, DoesNotWaitForASamplerThatTheChildLacks) {
  const sim::ScopedMachine machine("mps:legacy");
  ASSERT_EQ(GetMemoryStats(machine.device())->peak_allocated.accuracy(),
            Accuracy::kSampled);
  EXPECT_EXIT(std::exit(GetMemoryStats(Device()).ok() ? 0 : 1),
              ExitedWithCode(0), "");
}

TEST(Machine, MayEndWhileAnotherThreadUsesTheCpu) {
  std::atomic<int> tensors = 0;
  const std::jthread loader([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) tensors += at::empty({4}).defined();
  });
  for (int machines = 0; machines < 200 || tensors < 1000; ++machines)
    ASSERT_OK(sim::ScopedMachine::Create("cuda=1"));
}

TEST(Machine, LeavesAKeptStreamSafeToCall) {
  std::optional<Stream> kept;
  {
    const sim::ScopedMachine first("cuda=1");
    kept = NewStream(first.device()).value();
  }
  EXPECT_FALSE(kept->Synchronize().ok());
  const sim::ScopedMachine second("cuda=1");
  EXPECT_THAT(CurrentStream(second.device())->Wait(*kept),
              FailsWith("simulated machine"));
}

}  // namespace
}  // namespace accel
