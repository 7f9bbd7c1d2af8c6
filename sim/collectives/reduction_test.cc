// LibTorch's own small floating-point types are the oracle.
#include "accel/sim/collectives/reduction.h"

#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <vector>

#include "c10/util/BFloat16.h"
#include "c10/util/Float8_e4m3fn.h"
#include "c10/util/Float8_e5m2.h"
#include "c10/util/Half.h"
#include "gtest/gtest.h"

namespace accel::sim::internal::collectives {
namespace {

template <typename T>
T Reduced(Reduction reduction, DataType type, const std::vector<T>& values) {
  std::vector<std::string_view> arrays;
  arrays.reserve(values.size());
  for (const T& value : values)
    arrays.emplace_back(reinterpret_cast<const char*>(&value), sizeof(T));
  T result;
  Reduce(reduction, type, arrays, reinterpret_cast<char*>(&result));
  return result;
}

// Every pair of 8-bit codes, and every 16-bit code with some 30 others.
template <typename T, typename Bits>
void ExpectSameArithmetic(DataType type) {
  constexpr uint32_t kCodes = 1U << (8 * sizeof(T));
  const float largest = std::numeric_limits<T>::max();
  for (uint32_t i = 0; i < kCodes; ++i) {
    for (uint32_t j = i % (kCodes / 256); j < kCodes;
         j += sizeof(T) == 1 ? 1 : 8 * 257) {
      const std::vector<T> pair = {std::bit_cast<T>(static_cast<Bits>(i)),
                                   std::bit_cast<T>(static_cast<Bits>(j))};
      const float a = pair[0], b = pair[1];
      for (const auto& [reduction, exact] :
           {std::pair(kSum, a + b), {kProduct, a * b}}) {
        const bool saturates = sizeof(T) == 1 && std::abs(exact) > largest;
        const float expected = saturates ? std::copysign(largest, exact)
                                         : static_cast<float>(T(exact));
        const float found = Reduced(reduction, type, pair);
        ASSERT_TRUE(found == expected ||
                    (std::isnan(found) && std::isnan(expected)))
            << NameOf(reduction) << " of " << a << " and " << b << " is "
            << found;
      }
    }
  }
}

TEST(Reduce, RoundsAsLibTorchDoes) {
  ExpectSameArithmetic<c10::Half, uint16_t>(kFloat16);
  ExpectSameArithmetic<c10::BFloat16, uint16_t>(kBfloat16);
  ExpectSameArithmetic<c10::Float8_e4m3fn, uint8_t>(kFloat8E4m3);
  ExpectSameArithmetic<c10::Float8_e5m2, uint8_t>(kFloat8E5m2);
}

TEST(Reduce, KeepsIntegersWhole) {
  EXPECT_EQ(Reduced<int8_t>(kSum, kInt8, {100, 100}), -56);
  EXPECT_EQ(Reduced<int32_t>(kAverage, kInt32, {-7, 0}), -3);
  EXPECT_EQ(Reduced<uint32_t>(kMax, kUint32, {1, 1U << 31}), 1U << 31);
  EXPECT_EQ(Reduced<int64_t>(kMin, kInt64, {1, -(int64_t{1} << 60) - 1}),
            -(int64_t{1} << 60) - 1);
  EXPECT_EQ(Reduced<uint64_t>(kProduct, kUint64, {uint64_t{1} << 62, 3}),
            uint64_t{3} << 62);
}

TEST(Reduce, AnAverageDoesNotOverflow) {
  EXPECT_EQ(Reduced<c10::Half>(kAverage, kFloat16, {60000, 60000}),
            c10::Half(60000));
}

}  // namespace
}  // namespace accel::sim::internal::collectives
