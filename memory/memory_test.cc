#include <atomic>
#include <latch>
#include <thread>

#include "accel/memory/internal/allocation_counter.h"
#include "accel/memory/pinned_pool.h"
#include "accel/memory/tracker.h"
#include "accel/testing/internal/status_matchers.h"
#include "accel/testing/mocks.h"

namespace accel {
namespace {

using ::testing::NiceMock;
using ::testing::Return;

class Tracker : public ::testing::Test {
 protected:
  Tracker() {
    const auto counters = [](internal::AllocationCounter::Totals totals) {
      return MemoryCounters{totals.current, totals.current, totals.peak,
                            totals.peak};
    };
    ON_CALL(backend_, Counters).WillByDefault([=, this](int) {
      return counters(counter_.Read());
    });
    ON_CALL(backend_, ResetPeaks).WillByDefault([=, this](int) {
      return counters(counter_.ResetPeak());
    });
  }

  void Spike(int64_t bytes) {
    counter_.Allocated(&bytes, bytes);
    counter_.Freed(&bytes);
  }

  internal::AllocationCounter counter_;
  NiceMock<MockMemoryBackend> backend_;
  MemoryTracker tracker_{backend_, 0};
};

TEST_F(Tracker, ThePeakRestartsAtTheCurrentValue) {
  counter_.Allocated(this, 100);
  Spike(50);
  EXPECT_EQ(tracker_.Read()->peak_allocated.bytes(), 150);
  ASSERT_OK(tracker_.ResetPeaks());
  EXPECT_EQ(tracker_.Read()->peak_allocated.bytes(), 100);
  EXPECT_EQ(tracker_.Read()->peak_allocated.accuracy(), Accuracy::kExact);
  ON_CALL(backend_, Counters)
      .WillByDefault(::testing::Return(
          MemoryCounters{.allocated = 1, .peak_allocated = 1}));
  EXPECT_EQ(tracker_.Read()->peak_reserved.bytes(), std::nullopt);
}

TEST_F(Tracker, ScopesDisturbNeitherEachOtherNorTheOverallPeak) {
  Spike(900);
  const MemoryScope outer = tracker_.OpenScope().value();
  Spike(500);
  const MemoryScope inner = tracker_.OpenScope().value();
  Spike(200);
  EXPECT_EQ(tracker_.Read()->peak_allocated.bytes(), 900);
  ASSERT_OK(tracker_.ResetPeaks());
  EXPECT_EQ(inner.Read()->peak_allocated.bytes(), 200);
  EXPECT_EQ(outer.Read()->peak_allocated.bytes(), 500);
  EXPECT_EQ(tracker_.Read()->peak_allocated.bytes(), 0);
}

TEST_F(Tracker, KeepsTheOverallPeakWhileAnotherThreadOpensScopes) {
  std::jthread opening([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) EXPECT_OK(tracker_.OpenScope());
  });
  for (int64_t bytes = 1; bytes < 2000; ++bytes) {
    Spike(bytes);
    ASSERT_EQ(tracker_.Read()->peak_allocated.bytes(), bytes);
  }
}

TEST_F(Tracker, CountsMoreLiveAllocationsThanItHasSlotsFor) {
  const std::vector<char> addresses(5000);
  for (const char& address : addresses) counter_.Allocated(&address, 2);
  EXPECT_EQ(tracker_.Read()->allocated.bytes(), 10'000);
  for (const char& address : addresses) counter_.Freed(&address);
  EXPECT_EQ(tracker_.Read()->allocated.bytes(), 0);
}

TEST_F(Tracker, CountsExactlyAcrossThreads) {
  constexpr int kThreads = 4;
  std::latch all_holding(kThreads);
  std::vector<std::jthread> threads;
  threads.reserve(kThreads);
  for (int i = 0; i < kThreads; ++i) {
    threads.emplace_back([&] {
      for (int round = 0; round < 200; ++round) {
        const MemoryScope scope = tracker_.OpenScope().value();
        Spike(10);
        EXPECT_GE(scope.Read()->peak_allocated.bytes(), 10);
      }
      const auto held = std::make_unique<int>();
      counter_.Allocated(held.get(), 1000);
      all_holding.arrive_and_wait();
      counter_.Freed(held.get());
    });
  }
  threads.clear();
  EXPECT_EQ(tracker_.Read()->allocated.bytes(), 0);
  EXPECT_EQ(tracker_.Read()->peak_allocated.bytes(), kThreads * 1000);
}

TEST(SamplingTracker, CatchesASpikeBetweenReadsAndSaysThatItSampled) {
  NiceMock<MockMemoryBackend> backend;
  std::atomic<int> calls = 0;
  std::latch spike_seen(1);
  ON_CALL(backend, Counters).WillByDefault([&](int) {
    if (++calls != 3) return MemoryCounters{10};
    spike_seen.count_down();
    return MemoryCounters{700};
  });
  MemoryTracker tracker(backend, 0);
  EXPECT_EQ(tracker.Read()->peak_allocated.bytes(), 10);
  spike_seen.wait();
  EXPECT_EQ(tracker.Read()->peak_allocated.bytes(), 700);
  EXPECT_EQ(tracker.Read()->peak_allocated.accuracy(), Accuracy::kSampled);
  EXPECT_EQ(tracker.Read()->allocated.accuracy(), Accuracy::kExact);
}

struct CountingFence : Fence {
  explicit CountingFence(std::atomic<int>& waits) : waits(waits) {}
  absl::StatusOr<bool> Query() const override { return false; }
  absl::Status Synchronize() const override {
    ++waits;
    return absl::OkStatus();
  }
  std::atomic<int>& waits;
};

TEST(PinnedPool, CountsWhatIsReallyLocked) {
  constexpr int64_t kGiB = 1 << 30;
  NiceMock<MockMemoryBackend> backend;
  ON_CALL(backend, AllocatePinned)
      .WillByDefault(Return(std::make_shared<char>()));
  PinnedPool pool(backend, 7 * kGiB);
  std::vector<PinnedPool::Lease> leases;
  while (leases.size() < 3)
    leases.push_back(pool.Acquire(kGiB * 6 / 5).value());
  EXPECT_THAT(
      pool.Acquire(kGiB * 6 / 5),
      FailsWith("pinning 1.2 GiB locks 2.0 GiB, but the budget is 7.0 GiB"));
  EXPECT_EQ(pool.locked_bytes(), 6 * kGiB);
  EXPECT_THAT(pool.Acquire(0), HasCode(absl::StatusCode::kInvalidArgument));
}

TEST(PinnedPool, ReusesABufferOnlyAfterItsCopy) {
  NiceMock<MockMemoryBackend> backend;
  std::atomic<int> waits = 0;
  PinnedPool pool(backend, 2048);
  const auto send = [&](int64_t bytes) {
    PinnedPool::Lease lease = pool.Acquire(bytes).value();
    void* data = lease.data();
    std::move(lease).ReleaseAfter(std::make_unique<CountingFence>(waits));
    return data;
  };
  void* first = send(1000);
  EXPECT_NE(send(1000), first);
  EXPECT_EQ(waits, 0);
  EXPECT_EQ(send(1000), first);
  EXPECT_EQ(waits, 1);
  EXPECT_CALL(backend, ReleasePinnedCache).Times(2);
  send(2048);
  EXPECT_EQ(waits, 3);
  EXPECT_EQ(pool.locked_bytes(), 2048);
  EXPECT_OK(pool.Trim());
  EXPECT_EQ(pool.locked_bytes(), 0);
}

TEST(PinnedPool, NeverLeasesOneBufferToTwoThreads) {
  NiceMock<MockMemoryBackend> backend;
  std::atomic<int> waits = 0;
  PinnedPool pool(backend, 4 * 64);
  std::vector<std::jthread> threads;
  threads.reserve(4);
  for (int id = 0; id < 4; ++id) {
    threads.emplace_back([&, id] {
      for (int round = 0; round < 300; ++round) {
        PinnedPool::Lease lease = pool.Acquire(64).value();
        *static_cast<int*>(lease.data()) = id;
        std::this_thread::yield();
        EXPECT_EQ(*static_cast<int*>(lease.data()), id);
        std::move(lease).ReleaseAfter(std::make_unique<CountingFence>(waits));
      }
    });
  }
}

}  // namespace
}  // namespace accel
