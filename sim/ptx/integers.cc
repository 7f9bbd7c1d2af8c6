// Arithmetic on integers, and logic on bits.
#include <algorithm>
#include <bit>
#include <cstdint>
#include <string_view>
#include <type_traits>
#include <utility>

#include "accel/sim/ptx/instruction.h"

namespace accel::sim::internal::ptx {
namespace {

template <typename U>
constexpr uint32_t kBitsIn = 8 * sizeof(U);

template <typename U>
U LowBits(uint32_t count) {
  return count >= kBitsIn<U> ? ~U{0} : (U{1} << count) - 1;
}

// The low bits of `field`, extended with zeros or with their own sign.
template <typename U>
U Extended(U field, uint32_t length, bool is_signed) {
  const U mask = LowBits<U>(length);
  return is_signed && (field & mask & ~(mask >> 1)) != 0 ? field | ~mask
                                                         : field & mask;
}

// A field's position or length. The hardware reads one byte of it for 32 bits.
template <typename U>
using FieldBound = std::conditional_t<sizeof(U) == 8, uint32_t, uint8_t>;

// What is the same for signed and unsigned values. U is uint32_t or uint64_t,
// and narrower types are computed in the first.
template <typename U>
class BitDecoder {
 public:
  explicit BitDecoder(Instruction& instruction)
      : in_(instruction),
        b_(instruction.builder()),
        type_(instruction.type()) {}

  // Empty for any other opcode.
  std::optional<Value> Decode() {
    const std::string_view op = in_.opcode();
    if (op == "add" || op == "addc") return Add(Bits(1), Bits(2));
    if (op == "sub" || op == "subc") return Subtract();
    if (op == "mul" && in_.Take("lo")) return Product();
    if (op.starts_with("mad") && op != "mad24" && in_.Take("lo"))
      return Add(Product(), Bits(3));
    if (op == "neg") return b_.Map([](U a) -> U { return -a; }, Bits(1));
    if (op == "and")
      return b_.Map([](U a, U b) { return a & b; }, Bits(1), Bits(2));
    if (op == "or")
      return b_.Map([](U a, U b) { return a | b; }, Bits(1), Bits(2));
    if (op == "xor") return Xor(Bits(1), Bits(2));
    if (op == "not")
      return Xor(Bits(1),
                 Constant(type_.kind == Type::Kind::kPredicate ? 1 : ~U{0}));
    if (op == "cnot")
      return b_.Map([](U a) -> U { return a == 0; }, in_.Read(1, type_));
    if (op == "shl")
      return b_.Map(
          [](U a, uint32_t n) -> U { return n < kBitsIn<U> ? a << n : 0; },
          Bits(1), in_.Read32(2));
    if (op == "popc")
      return b_.Map([](U a) { return std::popcount(a); }, Bits(1));
    if (op == "clz")
      return b_.Map([](U a) { return std::countl_zero(a); }, Bits(1));
    if (op == "brev") return Reverse();
    if (op == "bfi") return InsertField();
    return std::nullopt;
  }

  // With the carry, if the instruction takes or gives it.
  Value Add(Value a, Value b, bool carries_one = false) {
    const bool takes_carry = in_.opcode().ends_with('c');
    const bool gives_carry = in_.Take("cc");
    if (!takes_carry && !gives_carry)
      return b_.Map([](U x, U y) -> U { return x + y; }, a, b);
    const Value carry = takes_carry ? b_.Carry() : b_.Constant(carries_one);
    const Value sum = b_.Map(
        [](U x, U y, uint32_t c) -> U { return x + y + c; }, a, b, carry);
    if (gives_carry)
      b_.Move(b_.Carry(), b_.Map(
                              [](U x, U total, uint32_t c) {
                                return total < x || (total == x && c != 0);
                              },
                              a, sum, carry));
    return sum;
  }

 private:
  Value Bits(size_t position) { return in_.ReadBits(position, type_); }
  Value Constant(U bits) { return b_.Constant(bits, sizeof(U) == 8); }
  Value Xor(Value a, Value b) {
    return b_.Map([](U x, U y) { return x ^ y; }, a, b);
  }
  Value Product() {
    return b_.Map([](U a, U b) -> U { return a * b; }, Bits(1), Bits(2));
  }

  // As on hardware, the flag is the carry of a + ~b + 1, and not the borrow.
  Value Subtract() {
    if (in_.opcode() == "subc" || in_.Has("cc"))
      return Add(Bits(1), Xor(Bits(2), Constant(~U{0})), /*carries_one=*/true);
    return b_.Map([](U a, U b) -> U { return a - b; }, Bits(1), Bits(2));
  }

  Value Reverse() {
    return b_.Map(
        [](U a) {
          U reversed = 0;
          for (; a != 0; a &= a - 1)
            reversed |= U{1} << (kBitsIn<U> - 1 - std::countr_zero(a));
          return reversed;
        },
        Bits(1));
  }

  Value InsertField() {
    return b_.Map(
        [](U field, U base, FieldBound<U> position, FieldBound<U> length) -> U {
          if (position >= kBitsIn<U>) return base;
          const U mask = LowBits<U>(length) << position;
          return (base & ~mask) | (field << position & mask);
        },
        Bits(1), Bits(2), in_.Read32(3), in_.Read32(4));
  }

  Instruction& in_;
  Builder& b_;
  const Type type_;
};

Value SaturatedSum(Builder& b, Value first, Value second, int sign_of_second) {
  return b.Map(
      [](int32_t x, int32_t y, int32_t sign) {
        return static_cast<int32_t>(
            std::clamp<int64_t>(x + int64_t{y} * sign, INT32_MIN, INT32_MAX));
      },
      first, second, b.Constant(sign_of_second));
}

// What depends on the sign. T is an integer of 32 or 64 bits.
template <typename T>
class NumberDecoder {
 public:
  explicit NumberDecoder(Instruction& instruction)
      : in_(instruction),
        b_(instruction.builder()),
        type_(instruction.type()) {}

  std::optional<Value> Decode() {
    const std::string_view op = in_.opcode();
    if (op == "mul" || op == "mad" || op == "madc") return MultiplyAndAdd();
    // Hardware does not trap, and gives all ones for a division by zero.
    if (op == "div")
      return b_.Map(
          [](T a, T b) -> U {
            return b == 0 ? ~U{0} : IsMinusOne(b) ? -U(a) : a / b;
          },
          Number(1), Number(2));
    if (op == "rem")
      return b_.Map(
          [](T a, T b) -> U {
            return b == 0 ? ~U{0} : IsMinusOne(b) ? 0 : a % b;
          },
          Number(1), Number(2));
    if (op == "abs")
      return Distance(Number(1), b_.Constant(0, type_.is_wide()));
    if (op == "sad")
      return BitDecoder<U>(in_).Add(Distance(Number(1), Number(2)), Number(3));
    if (op == "min" || op == "max") return Extreme();
    if (op == "shr")
      return b_.Map(
          [](T a, uint32_t n) -> T {
            return n < kBitsIn<U> || std::is_signed_v<T>
                       ? a >> std::min(n, kBitsIn<U> - 1)
                       : 0;
          },
          Number(1), in_.Read32(2));
    if (op == "bfe") return ExtractField();
    if (op == "bfind") return FindHighestBit();
    return std::nullopt;
  }

 private:
  using U = std::make_unsigned_t<T>;

  static bool IsMinusOne(T value) {
    return std::is_signed_v<T> && value == T(-1);
  }

  Value Number(size_t position) { return in_.Read(position, type_); }
  Value Distance(Value a, Value b) {
    return b_.Map(
        [](T x, T y) -> U { return x < y ? U(y) - U(x) : U(x) - U(y); }, a, b);
  }
  Value Greater(Value a, Value b) {
    return b_.Map([](T x, T y) { return x > y ? x : y; }, a, b);
  }

  Value Extreme() {
    const Value extreme = in_.opcode() == "max"
                              ? Greater(Number(1), Number(2))
                              : b_.Map([](T a, T b) { return a < b ? a : b; },
                                       Number(1), Number(2));
    return in_.Take("relu") ? Greater(extreme, b_.Constant(0)) : extreme;
  }

  Value MultiplyAndAdd() {
    const bool is_whole = in_.TakeAny({"wide", "hi"}) == "wide";
    Value product;
    if constexpr (sizeof(T) == 8) {
      using Double =
          std::conditional_t<std::is_signed_v<T>, __int128, unsigned __int128>;
      product =
          b_.Map([](T a, T b) { return static_cast<U>(Double{a} * b >> 64); },
                 Number(1), Number(2));
    } else {
      using Double = std::conditional_t<std::is_signed_v<T>, int64_t, uint64_t>;
      product =
          b_.Map([](T a, T b) { return Double{a} * b; }, Number(1), Number(2));
      if (!is_whole)
        product = b_.Map(
            [](uint64_t a, uint32_t n) { return static_cast<U>(a >> n); },
            product, b_.Constant(type_.bits));
    }
    if (in_.opcode() == "mul") return product;
    if (in_.Take("sat")) return SaturatedSum(b_, product, in_.Read32(3), 1);
    return product.is_wide
               ? BitDecoder<uint64_t>(in_).Add(product,
                                               in_.ReadBits(3, {.bits = 64}))
               : BitDecoder<uint32_t>(in_).Add(product, in_.Read32(3));
  }

  Value ExtractField() {
    return b_.Map(
        [](T a, FieldBound<U> position, FieldBound<U> length) -> U {
          constexpr uint32_t kLast = kBitsIn<U> - 1;
          const U field = position > kLast && std::is_unsigned_v<T>
                              ? 0
                              : a >> std::min<uint32_t>(position, kLast);
          return Extended(field, length, std::is_signed_v<T>);
        },
        Number(1), in_.Read32(2), in_.Read32(3));
  }

  Value FindHighestBit() {
    return b_.Map(
        [](T a, bool wants_shift) -> uint32_t {
          const U bits = std::cmp_less(a, 0) ? ~a : a;
          return wants_shift && bits != 0 ? std::countl_zero(bits)
                                          : std::bit_width(bits) - 1;
        },
        Number(1), b_.Constant(in_.Take("shiftamt")));
  }

  Instruction& in_;
  Builder& b_;
  const Type type_;
};

uint32_t PermuteBytes(uint32_t low, uint32_t high, uint32_t selectors) {
  uint32_t result = 0;
  for (int i = 0; i < 4; ++i, selectors >>= 4) {
    const uint32_t byte =
        ((selectors & 4) != 0 ? high : low) >> 8 * (selectors & 3) & 0xFF;
    result |= ((selectors & 8) != 0 ? (byte >> 7) * 0xFF : byte) << 8 * i;
  }
  return result;
}

// A mode of prmt has four sets of selectors, of which the operand chooses one.
Value ReadSelectors(Instruction& in) {
  constexpr std::pair<std::string_view, uint64_t> kModes[] = {
      {"f4e", 0x6543'5432'4321'3210}, {"b4e", 0x0123'7012'6701'5670},
      {"rc8", 0x3333'2222'1111'0000}, {"ecl", 0x3333'3222'3211'3210},
      {"ecr", 0x3210'2210'1110'0000}, {"rc16", 0x3232'1010'3232'1010}};
  for (const auto& [mode, choices] : kModes) {
    if (in.Take(mode))
      return in.builder().Map(
          [](uint64_t sets, uint32_t choice) {
            return static_cast<uint32_t>(sets >> choice % 4 * 16);
          },
          in.builder().Constant(choices, true), in.Read32(3));
  }
  return in.Read32(3);
}

Value DecodeDotProduct(Instruction& in) {
  Builder& b = in.builder();
  const bool has_pairs = in.opcode() == "dp2a";
  const int first = in.TakeAny({"lo", "hi"}) == "hi" ? 2 : 0;
  const auto element = [&](size_t side, int index, uint8_t bits) {
    return b.Extend(b.Map([](uint32_t a, uint32_t n) { return a >> n; },
                          in.Read32(side + 1), b.Constant(index * bits)),
                    {in.type(side).kind, bits});
  };
  Value sum = in.Read32(3);
  for (int i = 0; i < (has_pairs ? 2 : 4); ++i)
    sum =
        b.Map([](uint32_t x, uint32_t y, uint32_t z) { return x * y + z; },
              element(0, i, has_pairs ? 16 : 8), element(1, first + i, 8), sum);
  return sum;
}

Value DecodeProductOf24Bits(Instruction& in) {
  Builder& b = in.builder();
  const auto factor = [&](size_t position) {
    return b.Extend(in.Read32(position), {in.type().kind, 24});
  };
  return b.Map(
      [](int32_t x, int32_t y, uint32_t shift, uint32_t z) {
        return static_cast<uint32_t>(int64_t{x} * y >> shift) + z;
      },
      factor(1), factor(2),
      b.Constant(in.TakeAny({"lo", "hi"}) == "hi" ? 16 : 0),
      in.opcode() == "mad24" ? in.Read32(3) : b.Constant(0));
}

// The amount of a shift, or the size of a field, from 0 to 32.
Value ReadAmount(Instruction& in, size_t position, bool clamps) {
  return in.builder().Map(
      [](uint32_t n, bool clamp) { return clamp ? std::min(n, 32U) : n % 32; },
      in.Read32(position), in.builder().Constant(clamps));
}

// On two 16-bit integers at once.
Value DecodeOfPairs(Instruction& in) {
  Builder& b = in.builder();
  const std::string_view op = in.opcode();
  if (op != "add" && op != "min" && op != "max") in.Refuse();
  const int least = in.Take("relu") ? 0 : INT32_MIN;
  const auto half = [&](int index) {
    const auto read = [&](size_t position) {
      return b.Extend(Widen(b, in.Read32(position), in.type(), index),
                      {in.type().kind, 16});
    };
    return b.Map(
        [](int x, int y, bool adds, bool wants_less, int floor) {
          return std::max(floor, adds ? x + y : (x < y) == wants_less ? x : y);
        },
        read(1), read(2), b.Constant(op == "add"), b.Constant(op == "min"),
        b.Constant(least));
  };
  return Pack(b, half(0), half(1), 16);
}

// Those that exist only for 32 bits.
std::optional<Value> DecodeOfWord(Instruction& in) {
  Builder& b = in.builder();
  const std::string_view op = in.opcode();
  if (in.type().count > 1) return DecodeOfPairs(in);
  if ((op == "add" || op == "sub") && in.Take("sat"))
    return SaturatedSum(b, in.Read32(1), in.Read32(2), op == "add" ? 1 : -1);
  if (op == "prmt")
    return b.Map([](uint32_t x, uint32_t y,
                    uint32_t z) { return PermuteBytes(x, y, z); },
                 in.Read32(1), in.Read32(2), ReadSelectors(in));
  if (op == "lop3")
    return b.Map(
        [](uint32_t x, uint32_t y, uint32_t z, uint32_t table) {
          uint32_t result = 0;
          for (int row = 0; row < 8; ++row)
            result |= -(table >> row & 1) & ((row & 4) != 0 ? x : ~x) &
                      ((row & 2) != 0 ? y : ~y) & ((row & 1) != 0 ? z : ~z);
          return result;
        },
        in.Read32(1), in.Read32(2), in.Read32(3), in.Read32(4));
  if (op == "dp4a" || op == "dp2a") return DecodeDotProduct(in);
  if (op == "mul24" || op == "mad24") return DecodeProductOf24Bits(in);
  if (op != "shf" && op != "bmsk" && op != "szext") return std::nullopt;
  const bool clamps = in.TakeAny({"clamp", "wrap"}) == "clamp";
  if (op == "szext")
    return b.Map([](uint32_t x, uint32_t length,
                    bool is_signed) { return Extended(x, length, is_signed); },
                 in.Read32(1), ReadAmount(in, 2, clamps),
                 b.Constant(in.type().is_signed()));
  if (op == "bmsk")
    return b.Map(
        [](uint32_t position, uint32_t length) {
          return static_cast<uint32_t>(LowBits<uint64_t>(length)
                                       << position % 64);
        },
        ReadAmount(in, 1, clamps), ReadAmount(in, 2, clamps));
  return b.Map(
      [](uint32_t low, uint32_t high, uint32_t n, bool goes_left) {
        return static_cast<uint32_t>((uint64_t{high} << 32 | low) >>
                                     (goes_left ? 32 - n : n) % 64);
      },
      in.Read32(1), in.Read32(2), ReadAmount(in, 3, clamps),
      b.Constant(in.TakeAny({"l", "r"}) == "l"));
}

}  // namespace

bool DecodeInteger(Instruction& in) {
  const Type type = in.type();
  if (type.is_float() || in.operand(0).kind == Operand::Kind::kPair)
    return false;
  std::optional<Value> result = DecodeOfWord(in);
  if (!result)
    result = type.is_wide() ? BitDecoder<uint64_t>(in).Decode()
                            : BitDecoder<uint32_t>(in).Decode();
  if (!result && type.is_signed())
    result = type.is_wide() ? NumberDecoder<int64_t>(in).Decode()
                            : NumberDecoder<int32_t>(in).Decode();
  if (!result)
    result = type.is_wide() ? NumberDecoder<uint64_t>(in).Decode()
                            : NumberDecoder<uint32_t>(in).Decode();
  if (result) in.Write(*result);
  return result.has_value();
}

}  // namespace accel::sim::internal::ptx
