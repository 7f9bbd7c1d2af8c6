#include "accel/sim/host/x86.h"

#if defined(__x86_64__)

#include <cpuid.h>

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstring>

namespace accel::sim::internal {
namespace {

constexpr uint8_t kShortVex = 0xC5;
constexpr uint8_t kLongVex = 0xC4;
constexpr uint8_t kEvex = 0x62;

// The prefix that selects among an opcode's forms, numbered as VEX does.
enum Prefix { kNone, k66, kF3, kF2 };

// For an opcode of the 0F map.
int VectorMove(uint8_t opcode, int prefix, int register_bytes) {
  switch (opcode) {
    case 0x10:
    case 0x11:
      return prefix == kF3 ? 4 : prefix == kF2 ? 8 : register_bytes;
    case 0x28:
    case 0x29:
    case 0x2B:
      return prefix <= k66 ? register_bytes : 1;
    case 0x6F:
    case 0x7F:
    case 0xE7:
      return prefix != kNone ? register_bytes : 1;
    case 0x7E:
      return prefix == kF3 ? 8 : 1;
    case 0x13:
    case 0xD6:
      return 8;
    default:
      return 1;
  }
}

// The kernel saves the mask registers with the rest of the extended state.
uint64_t MaskRegister(const ucontext_t& context, int number) {
  static const unsigned offset = [] {
    unsigned size = 0, start = 0, unused = 0;
    __cpuid_count(0xD, 5, size, start, unused, unused);
    return start;
  }();
  uint64_t mask = 0;
  std::memcpy(&mask,
              reinterpret_cast<const char*>(context.uc_mcontext.fpregs) +
                  offset + number * sizeof(mask),
              sizeof(mask));
  return mask;
}

int EvexMove(const uint8_t* code, const ucontext_t& context) {
  const int prefix = code[2] & 3;
  const int whole = (code[1] & 7) == 1
                        ? VectorMove(code[4], prefix, 16 << (code[3] >> 5 & 3))
                        : 1;
  if ((code[3] & 7) == 0 || whole == 1) return whole;
  // A masked move faults at its first enabled element, and covers the run that
  // starts there.
  const int element_bytes = (prefix == kF2 ? 1 : 4) << (code[2] >> 7);
  const uint64_t mask = MaskRegister(context, code[3] & 7);
  if (mask == 0) return 1;
  const int first = std::countr_zero(mask);
  return std::max(1, std::min(std::countr_one(mask >> first) * element_bytes,
                              whole - first * element_bytes));
}

}  // namespace

int MoveWidth(const ucontext_t& context) {
  const auto* code =
      reinterpret_cast<const uint8_t*>(context.uc_mcontext.gregs[REG_RIP]);
  if (code[0] == kShortVex)
    return VectorMove(code[2], code[1] & 3, (code[1] & 4) != 0 ? 32 : 16);
  if (code[0] == kLongVex)
    return (code[1] & 0x1F) == 1
               ? VectorMove(code[3], code[2] & 3, (code[2] & 4) != 0 ? 32 : 16)
               : 1;
  if (code[0] == kEvex) return EvexMove(code, context);
  const Prefix prefix = code[0] == 0x66   ? k66
                        : code[0] == 0xF3 ? kF3
                        : code[0] == 0xF2 ? kF2
                                          : kNone;
  if (prefix != kNone) ++code;
  const bool has_rex = (code[0] & 0xF0) == 0x40;
  const bool wide = has_rex && (code[0] & 8) != 0;
  if (has_rex) ++code;
  if (code[0] == 0x0F) return VectorMove(code[1], prefix, 16);
  return wide && (code[0] == 0x89 || code[0] == 0x8B) ? 8 : 1;
}

}  // namespace accel::sim::internal

#endif
