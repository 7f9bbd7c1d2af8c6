// The numbers that a GPU draws for a seed, so that a seeded test meets the data
// that its tolerances were chosen for. Other random operators use the CPU's.
#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <limits>
#include <numbers>
#include <optional>
#include <type_traits>

#include "ATen/core/PhiloxRNGEngine.h"
#include "ATen/ops/empty_like.h"
#include "ATen/ops/view_as_real.h"

#include "accel/sim/torch/cuda/values/kernels.h"

namespace accel::sim::internal {
namespace {

using Words = std::array<uint32_t, 4>;

// Each thread of the grid has a Philox sequence of its own. `convert` turns the
// next four words of it into numbers, which go to elements a grid apart.
template <typename Convert>
at::Tensor Drawn(const at::Tensor& like, const PhiloxDraw& draw,
                 Convert convert) {
  using Numbers = std::invoke_result_t<Convert, Words>;
  using Number = typename Numbers::value_type;
  constexpr int64_t kBlock = 256, kPerStep = std::tuple_size_v<Numbers>;
  // Elements are counted in the order of their addresses.
  at::Tensor drawn =
      at::empty_like(like, c10::CppTypeToScalarType<Number>::value);
  Number* const elements = drawn.mutable_data_ptr<Number>();
  const int64_t count = drawn.numel();
  const int64_t grid =
      std::min((count + kBlock - 1) / kBlock * kBlock, draw.resident_threads);
  uint64_t step = draw.offset / Words().size();
  for (int64_t first = 0; first < count; first += grid * kPerStep, ++step) {
    for (int64_t thread = 0; thread < std::min(grid, count - first); ++thread) {
      at::Philox4_32 engine(draw.seed, thread, step);
      const Numbers numbers =
          convert(Words{engine(), engine(), engine(), engine()});
      for (int64_t i = 0, place = first + thread; i < kPerStep && place < count;
           ++i, place += grid)
        elements[place] = numbers[i];
    }
  }
  return drawn;
}

// Above 0, and up to 1.
template <typename Real>
auto Fractions(const Words& words) {
  if constexpr (std::is_same_v<Real, double>) {
    const auto join = [](uint64_t low, uint64_t high) {
      return static_cast<double>(low ^ high << 21) * 0x1p-53 + 0x1p-54;
    };
    return std::array{join(words[0], words[1]), join(words[2], words[3])};
  } else {
    std::array<float, 4> fractions{};
    std::ranges::transform(words, fractions.begin(), [](uint32_t word) {
      return static_cast<float>(word) * 0x1p-32F + 0x1p-33F;
    });
    return fractions;
  }
}

// `change` takes the fractions of one step, as floats or as doubles.
template <typename Change>
at::Tensor FromFractions(const at::Tensor& like, const PhiloxDraw& draw,
                         Change change) {
  const auto in = [&]<typename Real>(Real /*type*/) {
    return Drawn(like, draw, [&change](const Words& words) {
      auto numbers = Fractions<Real>(words);
      change(numbers);
      return numbers;
    });
  };
  return like.scalar_type() == c10::kDouble ? in(0.0) : in(0.F);
}

at::Tensor RealPartsOf(const at::Tensor& tensor) {
  return tensor.is_complex() ? at::view_as_real(tensor) : tensor;
}

Tensors Uniform(const ValueCall& call) {
  const at::Tensor target = RealPartsOf(call.results[0]);
  const auto rounded = [&target](double bound) {
    return target.new_full({}, bound).item<double>();
  };
  const double from = rounded(call["from"].toDouble());
  const double to = rounded(call["to"].toDouble());
  const double range = rounded(to - from);
  target.copy_(FromFractions(target, call.draw, [=](auto& numbers) {
    for (auto& number : numbers) number = number * range + from;
  }));
  target.masked_fill_(target.eq(to), from);
  return {};
}

// Box and Muller's method.
Tensors Normal(const ValueCall& call) {
  const at::Tensor target = RealPartsOf(call.results[0]);
  const double mean = call["mean"].toDouble();
  const double spread =
      call["std"].toDouble() /
      (call.results[0].is_complex() ? std::numbers::sqrt2 : 1);
  target.copy_(FromFractions(
      target, call.draw, [=]<typename Real, size_t n>(std::array<Real, n>& x) {
        for (size_t i = 0; i < n; i += 2) {
          const Real radius = std::sqrt(-2 * std::log(x[i]));
          const Real angle = x[i + 1] * 2 * std::numbers::pi_v<Real>;
          x[i] = radius * std::sin(angle) * spread + mean;
          x[i + 1] = radius * std::cos(angle) * spread + mean;
        }
      }));
  return {};
}

Tensors Exponential(const ValueCall& call) {
  const double rate = call["lambd"].toDouble();
  return {FromFractions(
      call.results[0], call.draw,
      [=]<typename Real, size_t n>(std::array<Real, n>& numbers) {
        // Callers divide by the result, so it is never 0.
        constexpr Real kLeast = std::numeric_limits<Real>::epsilon() / 2;
        for (Real& number : numbers)
          number = std::max(-std::log(number), kLeast) / rate;
      })};
}

Tensors Bernoulli(const ValueCall& call) {
  const double probability = call["p"].toDouble();
  return {
      FromFractions(call.results[0], call.draw,
                    [=]<typename Real, size_t n>(std::array<Real, n>& numbers) {
                      for (Real& number : numbers)
                        number = number < static_cast<Real>(probability);
                    })};
}

Tensors RandomInteger(const ValueCall& call) {
  const at::Tensor& target = call.results[0];
  const std::optional<int64_t> to = call["to"].toOptional<int64_t>();
  // Without both, the bounds follow from the type.
  if (!to || target.is_floating_point()) return call.CallCpu();
  const uint64_t from = call["from"].toOptional<int64_t>().value_or(0);
  const uint64_t range = *to - from;
  const auto within = [=](uint64_t bits) {
    return static_cast<int64_t>(bits % range + from);
  };
  if (range >= 1 << 28)
    return {Drawn(target, call.draw, [&](const Words& w) {
      return std::array{within(uint64_t{w[0]} << 32 | w[1]),
                        within(uint64_t{w[2]} << 32 | w[3])};
    })};
  return {Drawn(target, call.draw, [&](const Words& w) {
    return std::array{within(w[0]), within(w[1]), within(w[2]), within(w[3])};
  })};
}

}  // namespace

void AddDistributionKernels(ValueKernels& kernels) {
  kernels.insert({{"bernoulli_.float", Bernoulli},
                  {"exponential_", Exponential},
                  {"normal_", Normal},
                  {"random_.from", RandomInteger},
                  {"random_.to", RandomInteger},
                  {"uniform_", Uniform}});
}

}  // namespace accel::sim::internal
