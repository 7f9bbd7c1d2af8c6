#include "accel/sim/check/checker.h"

#include <algorithm>
#include <bitset>
#include <random>
#include <set>
#include <utility>
#include <vector>

#include "gmock/gmock.h"

namespace accel::sim::internal {
namespace {

using enum Action;
using ::testing::ElementsAre;
using ::testing::IsEmpty;

constexpr int64_t kPage = 4096;

TEST(Region, HasARunForEachRowOfEachPiece) {
  const Region piece = Region::Strided(1000, 4, {2, 2, 3}, {50, 5, 1});
  std::vector<int64_t> runs;
  Region::Indexed(piece, {4000, 0}).ForEachRun([&](int64_t begin) {
    runs.push_back(begin);
  });
  EXPECT_EQ(piece.run, 12);
  EXPECT_THAT(runs,
              ElementsAre(1000, 1020, 1200, 1220, 5000, 5020, 5200, 5220));
}

TEST(Region, OverlapsExactlyWhenAByteIsShared) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  const auto make = [&](std::set<int64_t>& bytes) {
    const auto below = [&](int limit) {
      return static_cast<int64_t>(random() % limit);
    };
    const int64_t begin = below(40), element = 1 + below(2),
                  rows = 1 + below(4), columns = 1 + below(4), down = below(14),
                  across = below(5);
    for (int64_t i = 0; i < rows * columns * element; ++i)
      bytes.insert(
          begin +
          (i / element / columns * down + i / element % columns * across) *
              element +
          i % element);
    Region piece =
        Region::Strided(begin, element, {rows, columns}, {down, across});
    if (below(2) == 0) return piece;
    const std::vector<int64_t> offsets = {below(90), below(90), below(90)};
    for (const int64_t byte : std::exchange(bytes, {})) {
      for (const int64_t offset : offsets) bytes.insert(byte + offset);
    }
    return Region::Indexed(piece, offsets);
  };
  for (int round = 0; round < 20'000; ++round) {
    std::set<int64_t> first, second;
    const Region a = make(first), b = make(second);
    ASSERT_EQ(Overlap(a, b),
              std::ranges::any_of(
                  first, [&](int64_t byte) { return second.contains(byte); }))
        << "round " << round;
  }
}

class Checking : public ::testing::Test {
 protected:
  std::vector<HazardKind> Do(int stream, Action action, Region region = {0, 64},
                             int64_t allocation = 1) {
    Access access{std::move(region), action, {allocation}};
    std::vector<HazardKind> kinds;
    for (const Race& race : checker_.Check(stream, {&access, 1}))
      kinds.push_back(race.kind());
    return kinds;
  }

  Checker checker_;
  const int a_ = checker_.AddStream();
  const int b_ = checker_.AddStream();
  const int c_ = checker_.AddStream();
};

const auto kOneRace = ElementsAre(HazardKind::kStreamRace);

TEST_F(Checking, NeedsAWriteAndASharedByte) {
  Do(a_, kReads);
  EXPECT_THAT(Do(b_, kReads), IsEmpty());
  EXPECT_THAT(Do(b_, kWrites, {64, 1}), IsEmpty());
  EXPECT_THAT(Do(b_, kWrites, {63, 1}), kOneRace);
}

TEST_F(Checking, OrdersOnlyWhatCameBeforeTheRelease) {
  Do(a_, kWrites);
  const VectorClock event = checker_.Release(a_);
  Do(a_, kWrites, {100, 4});
  checker_.Acquire(b_, event);
  EXPECT_THAT(Do(b_, kReads), IsEmpty());
  EXPECT_THAT(Do(b_, kReads, {100, 4}), kOneRace);
}

TEST_F(Checking, OrdersThroughAThirdStream) {
  Do(a_, kWrites);
  checker_.Acquire(b_, checker_.Release(a_));
  checker_.Acquire(c_, checker_.Release(b_));
  EXPECT_THAT(Do(c_, kWrites), IsEmpty());
}

TEST_F(Checking, OrdersEveryStreamAfterWhatTheHostAcquired) {
  Do(a_, kWrites);
  checker_.AcquireOnHost(checker_.Release(a_));
  EXPECT_THAT(Do(b_, kReads), IsEmpty());
  EXPECT_THAT(Do(checker_.AddStream(), kReads), IsEmpty());
}

TEST_F(Checking, TellsAReuseByItsAllocation) {
  Do(a_, kReads);
  EXPECT_THAT(Do(b_, kWrites, {0, 64}, /*allocation=*/2),
              ElementsAre(HazardKind::kBlockReuse));
}

TEST_F(Checking, GivesAnInPlaceOperatorOneRace) {
  Do(a_, kWrites);
  std::vector<Access> accesses = {{{0, 64}, kReads}, {{0, 64}, kWrites}};
  EXPECT_EQ(checker_.Check(b_, absl::MakeSpan(accesses)).size(), 1);
}

TEST_F(Checking, AcquiresForOneRangeAlone) {
  Do(a_, kWrites, {0, 64});
  Do(a_, kWrites, {64, 64});
  checker_.AcquireForRange(0, 64, checker_.Release(a_));
  EXPECT_THAT(Do(b_, kWrites, {0, 64}), IsEmpty());
  EXPECT_THAT(Do(b_, kWrites, {64, 64}), kOneRace);
}

TEST_F(Checking, ForgetsUnmappedMemoryAndNoOther) {
  Do(a_, kWrites, {0, kPage});
  Do(a_, kWrites, {kPage, kPage});
  checker_.Forget(0, kPage);
  EXPECT_EQ(checker_.stored_accesses(), 1);
  EXPECT_THAT(Do(b_, kReads, {0, 8}), IsEmpty());
  EXPECT_THAT(Do(b_, kReads, {kPage, 8}), kOneRace);
}

TEST_F(Checking, StoresAnAccessOnceHoweverLargeItIs) {
  constexpr int64_t kTebibyte = int64_t{1} << 40;
  Do(a_, kWrites, {kTebibyte, kTebibyte});
  EXPECT_EQ(checker_.stored_accesses(), 1);
  EXPECT_THAT(Do(b_, kReads, {2 * kTebibyte - 1, 1}), kOneRace);
}

TEST_F(Checking, DoesNotGrowWhileALoopRepeatsItsAccesses) {
  for (int i = 0; i < 100'000; ++i) Do(a_, kWrites, {i % 50 * 8, 8});
  EXPECT_LE(checker_.stored_accesses(), 100);
}

TEST_F(Checking, DropsIndexedAccessesOnceAWriteCoversThem) {
  for (int64_t step = 0; step < 1000; ++step) {
    Do(a_, kReads, Region::Indexed({0, 4}, {0, 4 + 4 * step}));
    Do(a_, kWrites, {0, 8192});
  }
  EXPECT_LE(checker_.stored_accesses(), 100);
  EXPECT_THAT(Do(b_, kWrites, {4, 4}), kOneRace);
}

TEST_F(Checking, KeepsOnlyTheLatestIndexedReadsOfATable) {
  std::vector<int64_t> offsets(1 << 19);
  offsets[0] = 8;
  for (int step = 0; step < 20; ++step)
    Do(a_, kReads, Region::Indexed({0, 4}, offsets));
  EXPECT_LE(checker_.stored_accesses(), 6);
  EXPECT_THAT(Do(b_, kWrites, {8, 4}), kOneRace);
}

TEST_F(Checking, FindsAnOldAccessAmongManyThatAreNotOrdered) {
  constexpr int64_t kColumns = 20'000;
  const auto column = [](int64_t i) {
    return Region::Strided(4 * i, 4, {100}, {kColumns});
  };
  for (int64_t i = 0; i < kColumns; ++i)
    ASSERT_THAT(Do(i % 2 == 0 ? a_ : b_, kWrites, column(i)), IsEmpty());
  EXPECT_THAT(Do(c_, kReads, column(2)), kOneRace);
  EXPECT_THAT(Do(c_, kReads, {4 * (7 * kColumns + 3), 4}), kOneRace);
}

// The oracle keeps every operation and the set of those before it, and compares
// pair by pair. The ranges overlap in part, so that shadow memory has to merge.
TEST(RandomAccesses, RaceWithTheStreamsThatAPairwiseOracleFinds) {
  constexpr int kStreams = 4;
  constexpr int kSteps = 300;
  int races = 0;
  for (int seed = 0; seed < 200; ++seed) {
    std::mt19937 random(seed);
    const auto below = [&](int64_t limit) {
      return static_cast<int64_t>(random() % limit);
    };
    Checker checker;
    for (int i = 0; i < kStreams; ++i) checker.AddStream();
    std::vector<Access> done;
    std::vector<std::bitset<kSteps>> before(kStreams);
    for (int step = 0; step < kSteps; ++step) {
      const int stream = below(kStreams);
      const int other = below(kStreams);
      if (const int64_t kind = below(40); kind == 0) {
        checker.AcquireOnHost(checker.Release(other));
        for (auto& known : before) known |= before[other];
      } else if (kind < 10) {
        checker.Acquire(stream, checker.Release(other));
        before[stream] |= before[other];
      }
      Access access{{below(400) * 512, 512 << below(6)},
                    below(3) == 0 ? kWrites : kReads};
      std::set<int> expected;
      for (size_t i = 0; i < done.size(); ++i) {
        const Region& a = done[i].region;
        const Region& b = access.region;
        if (!before[stream][i] && a.begin < b.begin + b.run &&
            b.begin < a.begin + a.run &&
            (done[i].action == kWrites || access.action == kWrites))
          expected.insert(done[i].stream);
      }
      std::set<int> found;
      for (const Race& race : checker.Check(stream, {&access, 1}))
        found.insert(race.first.stream);
      ASSERT_EQ(found, expected) << "seed " << seed << ", step " << step;
      races += found.empty() ? 0 : 1;
      before[stream].set(done.size());
      done.push_back(access);
    }
  }
  EXPECT_GT(races, 1000);
}

}  // namespace
}  // namespace accel::sim::internal
