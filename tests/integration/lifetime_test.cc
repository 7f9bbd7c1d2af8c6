// The ends of things: a process's exit, a fork, and a machine's end.
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <optional>
#include <set>
#include <thread>
#include <vector>

#include "ATen/Context.h"
#include "ATen/ops/empty.h"
#include "ATen/ops/from_blob.h"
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

TEST(Fork, LetsTheChildWriteItsOwnCopyOfABufferInFlight) {
  sim::ScopedMachine machine("cuda=1");
  const at::Tensor batch = at::ones({4}).pin_memory();
  volatile float* values = batch.data_ptr<float>();
  batch.to(at::kCUDA, /*non_blocking=*/true);
  EXPECT_EXIT(
      {
        values[0] = 2;
        _exit(static_cast<int>(machine.TakeHazards().size()));
      },
      ExitedWithCode(0), "");
  values[0] = 2;
  EXPECT_EQ(machine.TakeHazards().size(), 1);
}

TEST(Machine, MayEndWhileAnotherThreadUsesTheCpu) {
  std::atomic<int> tensors = 0;
  const std::jthread loader([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) tensors += at::empty({4}).defined();
  });
  for (int machines = 0; machines < 200 || tensors < 1000; ++machines)
    ASSERT_OK(sim::ScopedMachine::Create("cuda=1"));
}

TEST(Machine, MayEndWhileAnotherThreadCountsDevices) {
  std::atomic<int> times_seen = 0;
  {
    const std::jthread counter([&](const std::stop_token& stop) {
      const at::CUDAHooksInterface& hooks = at::detail::getCUDAHooks();
      while (!stop.stop_requested()) {
        for (const int count :
             {int{hooks.deviceCount()}, DeviceCount(DeviceType::kCuda),
              hooks.isBuilt() && !hooks.hasROCM() ? 2 : 0}) {
          ASSERT_THAT(count, ::testing::AnyOf(0, 2));
          times_seen += count / 2;
        }
      }
    });
    for (int machines = 0; machines < 2000 || times_seen < 100; ++machines)
      ASSERT_OK(sim::ScopedMachine::Create("cuda=2"));
  }
  EXPECT_EQ(DeviceCount(DeviceType::kCuda), 0);
}

TEST(Machine, IsFreshEvenOnceBackEndsAreReused) {
  std::set<const Backend*> backends;
  for (int i = 0; i < 300; ++i) {
    const int count = 1 + i % 7;
    const sim::ScopedMachine machine("xpu=" + std::to_string(count));
    const Backend* backend = DefaultRegistry().Find(DeviceType::kXpu).value();
    backends.insert(backend);
    ASSERT_EQ(DeviceCount(DeviceType::kXpu), count);
    ASSERT_THAT(backend->device->DevicesInUse(), ::testing::IsEmpty());
    ASSERT_EQ(GetMemoryStats(machine.device())->peak_allocated.bytes(), 0);
    ASSERT_OK(To(at::ones({4}), machine.device(count - 1)));
  }
  EXPECT_LT(backends.size(), 200);
}

TEST(Machine, SeesMemoryThatIsNotLibTorchsChangeUnderAnMpsCopy) {
  sim::ScopedMachine machine("mps=1");
  std::vector<float> values(16, 1);
  const at::Tensor uploaded =
      at::from_blob(values.data(), {16}).to(at::kMPS, /*non_blocking=*/true);
  values[3] = 2;
  uploaded.cpu();
  EXPECT_THAT(
      machine.TakeHazards(),
      ::testing::ElementsAre(sim::IsHazard(sim::HazardKind::kHostWrite)));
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
