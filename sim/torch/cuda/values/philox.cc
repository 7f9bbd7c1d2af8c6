#include "accel/sim/torch/cuda/values/philox.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <type_traits>

#include "ATen/core/PhiloxRNGEngine.h"

namespace accel::sim::internal {
namespace {

using Words = std::array<uint32_t, 4>;

// Each thread of the grid has a Philox sequence of its own. Its next four words
// make `per_step` numbers, which go to elements a grid apart. `convert` takes
// the words and says which of those numbers it is to give.
template <typename Number, typename Convert>
void Fill(const PhiloxDraw& draw, std::span<Number> numbers, int per_step,
          Convert convert) {
  constexpr int64_t kBlock = 256;
  const int64_t count = std::ssize(numbers);
  const int64_t grid =
      std::min((count + kBlock - 1) / kBlock * kBlock, draw.resident_threads);
  uint64_t step = draw.offset / Words().size();
  for (int64_t first = 0; first < count; first += grid * per_step, ++step) {
    for (int64_t thread = 0; thread < std::min(grid, count - first); ++thread) {
      at::Philox4_32 engine(draw.seed, thread, step);
      const Words words = {engine(), engine(), engine(), engine()};
      int64_t place = first + thread;
      for (int i = 0; i < per_step && place < count; ++i, place += grid)
        numbers[place] = convert(words, i);
    }
  }
}

template <typename Real>
Real Fraction(const Words& words, size_t i) {
  if constexpr (std::is_same_v<Real, double>) {
    const uint64_t bits = words[2 * i] ^ uint64_t { words[2 * i + 1] } << 21;
    return static_cast<double>(bits) * 0x1p-53 + 0x1p-54;
  } else {
    return static_cast<float>(words[i]) * 0x1p-32F + 0x1p-33F;
  }
}

// Box and Muller's method makes two numbers from two fractions.
template <typename Real>
Real Gaussian(const Words& words, size_t i) {
  const Real radius = std::sqrt(-2 * std::log(Fraction<Real>(words, i & ~1U)));
  const Real angle =
      Fraction<Real>(words, i | 1) * 2 * std::numbers::pi_v<Real>;
  return radius * (i % 2 == 0 ? std::sin(angle) : std::cos(angle));
}

}  // namespace

template <typename Real>
void DrawReals(const PhiloxDraw& draw, Distribution distribution, double shift,
               double scale, std::span<Real> numbers) {
  Fill(draw, numbers, sizeof(Words) / sizeof(Real),
       [=](const Words& words, int i) {
         const Real x = distribution == Distribution::kNormal
                            ? Gaussian<Real>(words, i)
                            : Fraction<Real>(words, i);
         return static_cast<Real>(shift + scale * x);
       });
}
template void DrawReals(const PhiloxDraw&, Distribution, double, double,
                        std::span<float>);
template void DrawReals(const PhiloxDraw&, Distribution, double, double,
                        std::span<double>);

void DrawIntegers(const PhiloxDraw& draw, int64_t from, int64_t to,
                  std::span<int64_t> numbers) {
  const uint64_t range = static_cast<uint64_t>(to) - from;
  // One word would favour the low numbers of a large range too much.
  const bool takes_two_words = range >= 1 << 28;
  Fill(draw, numbers, takes_two_words ? 2 : 4,
       [=](const Words& words, size_t i) {
         const uint64_t bits =
             takes_two_words ? uint64_t{words[2 * i]} << 32 | words[2 * i + 1]
                             : words[i];
         return static_cast<int64_t>(bits % range + from);
       });
}

}  // namespace accel::sim::internal
