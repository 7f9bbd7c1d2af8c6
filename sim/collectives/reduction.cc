#include "accel/sim/collectives/reduction.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>
#include <type_traits>

namespace accel::sim::internal::collectives {
namespace {

template <typename T>
struct Native {
  using Stored = T;
  using Value = T;

  static T Decode(T stored) { return stored; }
  static T Encode(T value) { return value; }
};

// A floating-point type that C++ lacks. `kLargest` is the code of its largest
// finite value. The 8-bit ones saturate there, as NCCL's conversions do.
template <typename Bits, int kMantissa, int kBias, uint32_t kLargest>
struct SmallFloat {
  using Stored = Bits;
  using Value = float;

  static constexpr uint32_t kSign = 1U << (8 * sizeof(Bits) - 1);
  static constexpr uint32_t kNan = kSign - 1;
  // A type whose codes leave no room for one has none.
  static constexpr uint32_t kInfinity =
      kLargest + 1 < kNan ? kLargest + 1 : kSign;
  static constexpr int kShift = 23 - kMantissa;
  static constexpr uint32_t kRebias = (127 - kBias) << 23;

  static float Decode(Bits stored) {
    const uint32_t code = stored & kNan;
    float size = std::bit_cast<float>((code << kShift) + kRebias);
    if (code < 1U << kMantissa)
      size = std::ldexp(static_cast<float>(code), 1 - kBias - kMantissa);
    if (code > kLargest)
      size = code == kInfinity ? std::numeric_limits<float>::infinity()
                               : std::numeric_limits<float>::quiet_NaN();
    return (stored & kSign) != 0 ? -size : size;
  }

  // To the nearest, and a tie to the even one.
  static Bits Encode(float value) {
    if (std::isnan(value)) return kNan;
    const auto bits = std::bit_cast<uint32_t>(std::abs(value));
    const uint32_t code = bits < kRebias + (1U << 23)
                              ? static_cast<uint32_t>(std::nearbyint(std::ldexp(
                                    std::abs(value), kBias + kMantissa - 1)))
                              : (bits - kRebias + (1U << (kShift - 1)) - 1 +
                                 (bits >> kShift & 1)) >>
                                    kShift;
    return std::min(code, sizeof(Bits) == 1 ? kLargest : kLargest + 1) |
           (std::signbit(value) ? kSign : 0);
  }
};

template <typename Visit>
auto WithFormat(DataType type, Visit visit) {
  switch (type) {
    case kInt8:
      return visit(Native<int8_t>());
    case kUint8:
      return visit(Native<uint8_t>());
    case kInt32:
      return visit(Native<int32_t>());
    case kUint32:
      return visit(Native<uint32_t>());
    case kInt64:
      return visit(Native<int64_t>());
    case kUint64:
      return visit(Native<uint64_t>());
    case kFloat16:
      return visit(SmallFloat<uint16_t, 10, 15, 0x7BFF>());
    case kFloat64:
      return visit(Native<double>());
    case kBfloat16:
      return visit(SmallFloat<uint16_t, 7, 127, 0x7F7F>());
    case kFloat8E4m3:
      return visit(SmallFloat<uint8_t, 3, 7, 0x7E>());
    case kFloat8E5m2:
      return visit(SmallFloat<uint8_t, 2, 15, 0x7B>());
    default:
      return visit(Native<float>());
  }
}

template <typename Format>
struct Arithmetic {
  using Value = typename Format::Value;
  using Stored = typename Format::Stored;
  // Integers wrap around.
  using Wide = std::conditional_t<std::is_integral_v<Value>, uint64_t, Value>;

  static Value Load(const char* bytes) {
    Stored stored;
    std::memcpy(&stored, bytes, sizeof(stored));
    return Format::Decode(stored);
  }
  static Value Times(Value a, Value b) {
    return static_cast<Value>(static_cast<Wide>(a) * static_cast<Wide>(b));
  }
  static Value Plus(Value a, Value b) {
    return static_cast<Value>(static_cast<Wide>(a) + static_cast<Wide>(b));
  }

  // Sets each element of `result` from it, and the same one of `other`.
  template <typename Combine>
  static void Fold(char* result, std::string_view other, Combine combine) {
    for (size_t i = 0; i < other.size(); i += sizeof(Stored)) {
      const Stored stored =
          Format::Encode(combine(Load(result + i), Load(other.data() + i)));
      std::memcpy(result + i, &stored, sizeof(stored));
    }
  }

  static void Reduce(Reduction reduction,
                     absl::Span<const std::string_view> arrays, char* result) {
    // An average scales floating-point terms first, so that it cannot overflow.
    const bool scales_terms =
        reduction == kAverage && !std::is_integral_v<Value>;
    const Value share =
        scales_terms
            ? static_cast<Value>(1.0 / static_cast<double>(arrays.size()))
            : 1;
    arrays[0].copy(result, arrays[0].size());
    if (scales_terms)
      Fold(result, arrays[0],
           [share](Value a, Value) { return Times(a, share); });
    for (const std::string_view array : arrays.subspan(1)) {
      if (reduction == kProduct) {
        Fold(result, array, [](Value a, Value b) { return Times(a, b); });
      } else if (reduction == kMax) {
        Fold(result, array,
             [](Value a, Value b) { return std::isnan(a) || a < b ? b : a; });
      } else if (reduction == kMin) {
        Fold(result, array,
             [](Value a, Value b) { return std::isnan(a) || b < a ? b : a; });
      } else {
        Fold(result, array,
             [share](Value a, Value b) { return Plus(a, Times(b, share)); });
      }
    }
    if constexpr (std::is_integral_v<Value>) {
      using Quotient =
          std::conditional_t<std::is_signed_v<Value>, int64_t, uint64_t>;
      if (reduction == kAverage)
        Fold(result, arrays[0], [&](Value sum, Value) {
          return static_cast<Value>(sum / static_cast<Quotient>(arrays.size()));
        });
    }
  }
};

}  // namespace

const char* NameOf(DataType type) {
  constexpr const char* kNames[] = {
      "Char", "Byte",  "Int",    "UInt32",   "Long",          "UInt64",
      "Half", "Float", "Double", "BFloat16", "Float8_e4m3fn", "Float8_e5m2"};
  return kNames[type];
}

std::string_view NameOf(Reduction reduction) {
  constexpr std::string_view kNames[] = {"sum", "product", "max", "min",
                                         "average"};
  return kNames[reduction];
}

size_t SizeOf(DataType type) {
  return WithFormat(type, []<typename Format>(Format) {
    return sizeof(typename Format::Stored);
  });
}

void Reduce(Reduction reduction, DataType type,
            absl::Span<const std::string_view> arrays, char* result) {
  WithFormat(type, [&]<typename Format>(Format) {
    Arithmetic<Format>::Reduce(reduction, arrays, result);
  });
}

void Scale(DataType type, const char* factor, absl::Span<char> array) {
  WithFormat(type, [&]<typename Format>(Format) {
    using Math = Arithmetic<Format>;
    Math::Fold(
        array.data(), {array.data(), array.size()},
        [by = Math::Load(factor)](auto a, auto) { return Math::Times(a, by); });
  });
}

}  // namespace accel::sim::internal::collectives
