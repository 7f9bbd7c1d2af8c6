#include "accel/sim/check/access_index.h"

#include <algorithm>
#include <random>
#include <vector>

#include "gmock/gmock.h"

namespace accel::sim::internal {
namespace {

using enum Action;
using ::testing::ElementsAre;
using ::testing::IsEmpty;

TEST(AccessIndex, MissesNoConflict) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  const auto below = [&](int limit) {
    return static_cast<int64_t>(random() % limit);
  };
  const auto make = [&] {
    Region region =
        Region::Strided(below(2000), 1 + below(4), {1 + below(4), 1 + below(4)},
                        {16 * below(9), below(20)});
    if (below(4) == 0)
      region = Region::Indexed(region, {below(500), below(500)});
    return Access{region, below(2) == 0 ? kReads : kWrites};
  };
  AccessIndex index;
  std::vector<Access> added;
  int conflicts = 0;
  for (size_t number = 0; number < 500; ++number) {
    const Access access = make();
    const std::vector<size_t> candidates = index.Candidates(access);
    for (size_t earlier = 0; earlier < number; ++earlier) {
      if (!Conflict(added[earlier], access)) continue;
      ASSERT_TRUE(std::ranges::binary_search(candidates, earlier)) << number;
      ++conflicts;
    }
    index.Add(added.emplace_back(access), number);
  }
  EXPECT_GT(conflicts, 1000);
  for (size_t i = 0; i < added.size(); ++i) index.Remove(added[i], i);
  EXPECT_THAT(index.Candidates({{0, 1 << 20}, kWrites}), IsEmpty());
}

// Row by row, this would take hours.
TEST(Overlap, OfSlicesTakesNoLongerForMoreRows) {
  constexpr int64_t kRows = int64_t{1} << 20;
  const auto slice = [](int64_t column) {
    return Region::Strided(16 * column, 4, {kRows, kRows, 4},
                           {kRows * 512, 256, 1});
  };
  EXPECT_FALSE(Overlap(slice(3), slice(4)));
  EXPECT_TRUE(Overlap(slice(3), slice(3 + 64)));
}

TEST(AccessIndex, TellsApartTheSlicesOfEachDimension) {
  constexpr int64_t kSide = 50;
  const std::vector<int64_t> strides = {kSide * kSide, kSide, 1};
  for (int dim = 0; dim < 3; ++dim) {
    const auto slice = [&](int64_t i) {
      std::vector<int64_t> sizes(3, kSide);
      sizes[dim] = 1;
      return Access{Region::Strided(4 * i * strides[dim], 4, sizes, strides),
                    kWrites};
    };
    AccessIndex index;
    for (int i = 0; i < kSide; ++i) index.Add(slice(i), i);
    EXPECT_THAT(index.Candidates(slice(7)), ElementsAre(7)) << dim;
  }
}

}  // namespace
}  // namespace accel::sim::internal
