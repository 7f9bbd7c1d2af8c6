#include "accel/sim/host/host_watch.h"

#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <iterator>
#include <random>
#include <string>
#include <vector>

#include "gmock/gmock.h"

#include "accel/sim/host/guardable_memory.h"
#include "accel/sim/host/pages.h"

namespace accel::sim::internal {
namespace {

using enum HazardKind;
using ::testing::ElementsAre;
using ::testing::IsEmpty;

constexpr Action kUpload = Action::kReads;
constexpr Action kDownload = Action::kWrites;

std::vector<HazardKind> Kinds(const std::vector<Race>& races) {
  std::vector<HazardKind> kinds;
  kinds.reserve(races.size());
  for (const Race& race : races) kinds.push_back(race.kind());
  return kinds;
}

class Watching : public ::testing::Test {
 protected:
  ~Watching() override {
    watch_.RetireAll();
    FreeGuardable(buffer_.base);
  }

  std::vector<HazardKind> Queue(Action action, int64_t offset, int64_t bytes,
                                int stream = 0, bool survives_free = false) {
    const int64_t epoch = clocks_[stream].Tick(stream);
    const Access access{.region = {AddressOf(buffer_.base) + offset, bytes},
                        .action = action,
                        .stream = stream,
                        .epoch = epoch};
    return Kinds(
        watch_.AddCopy({buffer_, access, survives_free}, clocks_[stream]));
  }

  // What the kernel lets us do to each of the three pages.
  std::string Protection() const {
    std::string text;
    for (int page = 0; page < 3; ++page) {
      char byte = 0;
      const iovec ours{&byte, 1};
      const iovec theirs{buffer_.base + page * page_, 1};
      const bool reads =
          process_vm_readv(getpid(), &ours, 1, &theirs, 1, 0) == 1;
      const bool writes =
          process_vm_writev(getpid(), &ours, 1, &theirs, 1, 0) == 1;
      text += writes ? 'w' : reads ? 'r' : '-';
    }
    return text;
  }

  TouchVerdict Judge(int64_t offset, int bytes, bool writes) {
    const HostTouch touch{buffer_.base + offset, bytes, writes};
    const TouchVerdict verdict = watch_.Judge(touch, {VectorClock()});
    if (verdict == TouchVerdict::kAllowed)
      watch_.pages().Remove(PageAround(touch.address), PageGuard::Claim::kOpen);
    return verdict;
  }

  const int64_t page_ = PageBytes();
  HostBuffer buffer_ = *FindGuardable(AllocateGuardable(40'000 * page_));
  VectorClock clocks_[2];
  HostWatch watch_;
};

TEST_F(Watching, GuardsOnlyThePagesUnderACopyUntilTheHostWaits) {
  Queue(kUpload, 0, 8);
  const VectorClock after_upload = clocks_[0];
  EXPECT_EQ(Protection(), "rww");
  Queue(kDownload, page_ - 4, 8);
  EXPECT_EQ(Protection(), "--w");
  EXPECT_THAT(watch_.RetireFinished(after_upload), IsEmpty());
  EXPECT_EQ(Protection(), "--w");
  watch_.RetireFinished(clocks_[0]);
  EXPECT_EQ(Protection(), "www");
  EXPECT_TRUE(watch_.empty());
  EXPECT_EQ(Judge(0, 1, /*writes=*/true), TouchVerdict::kUnguarded);
}

TEST_F(Watching, KeepsAPageOpenUntilTheLastClaimGoes) {
  const AddressRange page = PageAround(buffer_.base + page_);
  watch_.pages().Add(page, PageGuard::Claim::kOpen);
  watch_.pages().Add(page, PageGuard::Claim::kOpen);
  Queue(kDownload, page_, 8);
  watch_.pages().Remove(page, PageGuard::Claim::kOpen);
  EXPECT_EQ(Protection(), "www");
  watch_.pages().Remove(page, PageGuard::Claim::kOpen);
  EXPECT_EQ(Protection(), "w-w");
}

TEST_F(Watching, JudgesATouchByItsBytes) {
  Queue(kUpload, 16, 16);
  EXPECT_EQ(Judge(16, 4, /*writes=*/false), TouchVerdict::kAllowed);
  EXPECT_EQ(Judge(31, 1, /*writes=*/true), TouchVerdict::kRace);
  EXPECT_EQ(Judge(32, 4, /*writes=*/true), TouchVerdict::kAllowed);
  EXPECT_EQ(Judge(0, 16, /*writes=*/true), TouchVerdict::kAllowed);
  EXPECT_EQ(Judge(0, 32, /*writes=*/true), TouchVerdict::kRace);
  EXPECT_EQ(Judge(3 * page_, 1, /*writes=*/true), TouchVerdict::kUnguarded);
}

TEST_F(Watching, DoesNotTrustTheWidthOfAMoveThatMayHaveBegunOnThePageBefore) {
  Queue(kUpload, page_ + 8, 8);
  EXPECT_EQ(Judge(page_, 32, /*writes=*/true), TouchVerdict::kAllowed);
}

TEST_F(Watching, StopsWatchingOnlyTheCopyThatRaced) {
  Queue(kDownload, 0, 8);
  Queue(kUpload, 2 * page_, 8);
  const HostTouch read{buffer_.base, 4, /*writes=*/false};
  EXPECT_THAT(Kinds(watch_.RacesOf(read, nullptr, {VectorClock()})),
              ElementsAre(kHostRead));
  watch_.Retire(read, nullptr, {VectorClock()}, [](auto&) { return true; });
  EXPECT_EQ(Protection(), "wwr");
}

TEST_F(Watching, FindsRacesBetweenTheCopiesOfTwoStreams) {
  Queue(kDownload, 0, 8);
  EXPECT_THAT(Queue(kUpload, 8, 8, /*stream=*/1), IsEmpty());
  EXPECT_THAT(Queue(kUpload, 4, 8, /*stream=*/1), ElementsAre(kStreamRace));
  clocks_[1].Join(clocks_[0]);
  EXPECT_THAT(Queue(kUpload, 0, 8, /*stream=*/1), IsEmpty());
}

TEST_F(Watching, ReportsAFreeUnlessTheCopySurvivesIt) {
  Queue(kUpload, 0, 8);
  Queue(kUpload, 8, 8, /*stream=*/0, /*survives_free=*/true);
  Queue(kDownload, 16, 8);
  EXPECT_THAT(Kinds(watch_.Free(buffer_.base, nullptr, {VectorClock()})),
              ElementsAre(kFreedSource, kHostWrite));
  EXPECT_EQ(Protection(), "www");
}

TEST_F(Watching, ComparesASourceThatSharesItsPagesWithASnapshot) {
  buffer_.arena = {};
  Queue(kUpload, 0, 8);
  EXPECT_EQ(Protection(), "www");
  buffer_.base[8] = 1;
  EXPECT_THAT(watch_.RetireAll(), IsEmpty());
  Queue(kUpload, 0, 8);
  buffer_.base[7] = 1;
  EXPECT_THAT(Kinds(watch_.RetireAll()), ElementsAre(kHostWrite));
}

TEST_F(Watching, DoesNotBlameTheHostForWhatALaterDownloadChanged) {
  buffer_.arena = {};
  Queue(kUpload, 0, 8);
  buffer_.base[0] = 1;
  Queue(kDownload, 0, 8);
  EXPECT_THAT(watch_.RetireAll(), IsEmpty());
}

TEST_F(Watching, ProtectsEachPageAsItsClaimsSay) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  std::vector<std::pair<AddressRange, PageGuard::Claim>> claims;
  PageGuard& guard = watch_.pages();
  for (int step = 0; step < 2000 || !claims.empty(); ++step) {
    if (step < 2000 && random() % 4 >= claims.size()) {
      const int64_t first = random() % 3;
      const int64_t begin = AddressOf(buffer_.base) + first * page_;
      claims.push_back(
          {{begin,
            begin + (1 + static_cast<int64_t>(random() % (3 - first))) * page_},
           static_cast<PageGuard::Claim>(random() % 3)});
      guard.Add(claims.back().first, claims.back().second);
    } else {
      std::ranges::shuffle(claims, random);
      guard.Remove(claims.back().first, claims.back().second);
      claims.pop_back();
    }
    std::string expected;
    for (int page = 0; page < 3; ++page) {
      int strongest = 0;
      for (const auto& [range, claim] : claims) {
        if (range.Contains(AddressOf(buffer_.base) + page * page_))
          strongest = std::max(strongest, 1 + static_cast<int>(claim));
      }
      expected += "wr-w"[strongest];
    }
    ASSERT_EQ(Protection(), expected);
    std::string runs = "w" + expected + "w";
    ASSERT_EQ(guard.mappings(),
              std::unique(runs.begin(), runs.end()) - runs.begin() - 1);
  }
}

TEST_F(Watching, GuardsCopiesInThousandsOfBuffers) {
  std::vector<HostBuffer> buffers = {buffer_};
  for (int i = 0; i < 10'000; ++i) {
    buffer_ = buffers.emplace_back(*FindGuardable(AllocateGuardable(32 << 10)));
    Queue(kDownload, 0, 8);
  }
  EXPECT_EQ(Protection()[0], '-');
  watch_.RetireAll();
  buffers.pop_back();
  for (const HostBuffer& buffer : buffers) FreeGuardable(buffer.base);
}

TEST_F(Watching, GuardsScatteredCopiesWithoutUsingUpTheMappings) {
  for (int64_t page = 0; page < 40'000; ++page)
    Queue(page % 2 == 0 ? kUpload : kDownload, page * page_, 8);
  std::ifstream maps("/proc/self/maps");
  EXPECT_LT(std::count(std::istreambuf_iterator<char>(maps), {}, '\n'), 20'000);
  EXPECT_TRUE(watch_.pages().IsClaimed(buffer_.base + 39'999 * page_));
  EXPECT_EQ(Judge(39'999 * page_, 1, /*writes=*/false), TouchVerdict::kRace);
  EXPECT_EQ(Judge(39'998 * page_, 1, /*writes=*/false), TouchVerdict::kAllowed);
}

}  // namespace
}  // namespace accel::sim::internal
