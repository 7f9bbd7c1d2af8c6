// The assembler encodes each instruction, so no encoding here is our own.
#include "accel/sim/host/x86.h"

#include "gtest/gtest.h"

#if defined(__x86_64__)

#include <cpuid.h>

#include <cstdint>
#include <cstring>
#include <vector>

// The address of the instruction's bytes, which are never run.
#define ENCODED(instruction)                    \
  [] {                                          \
    const void* code = nullptr;                 \
    asm(".pushsection .rodata\n1: " instruction \
        "\n.popsection\nlea 1b(%%rip), %0"      \
        : "=r"(code));                          \
    return code;                                \
  }()

namespace accel::sim::internal {
namespace {

int WidthOf(const void* code, void* extended_state = nullptr) {
  ucontext_t context{};
  context.uc_mcontext.gregs[REG_RIP] = reinterpret_cast<greg_t>(code);
  context.uc_mcontext.fpregs = static_cast<fpregset_t>(extended_state);
  return MoveWidth(context);
}

TEST(MoveWidth, KnowsPlainAndSseMoves) {
  EXPECT_EQ(WidthOf(ENCODED("mov %%rax, (%%rdi)")), 8);
  EXPECT_EQ(WidthOf(ENCODED("mov (%%rsi), %%r9")), 8);
  EXPECT_EQ(WidthOf(ENCODED("movss %%xmm0, (%%rdi)")), 4);
  EXPECT_EQ(WidthOf(ENCODED("movsd (%%r8), %%xmm9")), 8);
  EXPECT_EQ(WidthOf(ENCODED("movq %%xmm0, (%%rdi)")), 8);
  EXPECT_EQ(WidthOf(ENCODED("movq (%%rsi), %%xmm0")), 8);
  EXPECT_EQ(WidthOf(ENCODED("movups %%xmm0, (%%rdi)")), 16);
  EXPECT_EQ(WidthOf(ENCODED("movapd (%%rsi), %%xmm0")), 16);
  EXPECT_EQ(WidthOf(ENCODED("movdqu %%xmm8, (%%rdi)")), 16);
  EXPECT_EQ(WidthOf(ENCODED("movntdq %%xmm0, (%%rdi)")), 16);
}

TEST(MoveWidth, KnowsAvxMoves) {
  EXPECT_EQ(WidthOf(ENCODED("vmovss %%xmm0, (%%rdi)")), 4);
  EXPECT_EQ(WidthOf(ENCODED("vmovdqu %%xmm0, (%%rdi)")), 16);
  EXPECT_EQ(WidthOf(ENCODED("vmovups %%ymm0, (%%rdi)")), 32);
  EXPECT_EQ(WidthOf(ENCODED("vmovdqa (%%r8), %%ymm0")), 32);
  EXPECT_EQ(WidthOf(ENCODED("vmovdqu64 %%ymm16, (%%rdi)")), 32);
  EXPECT_EQ(WidthOf(ENCODED("vmovups %%zmm0, (%%rdi)")), 64);
}

// A width that is too large would invent a race.
TEST(MoveWidth, TakesAnyOtherInstructionForOneByte) {
  EXPECT_EQ(WidthOf(ENCODED("mov %%al, (%%rdi)")), 1);
  EXPECT_EQ(WidthOf(ENCODED("mov %%r8d, (%%rdi)")), 1);
  EXPECT_EQ(WidthOf(ENCODED("movd %%xmm0, (%%rdi)")), 1);
  EXPECT_EQ(WidthOf(ENCODED("movq %%mm0, (%%rdi)")), 1);
  EXPECT_EQ(WidthOf(ENCODED("rep movsb")), 1);
  EXPECT_EQ(WidthOf(ENCODED("vbroadcastss (%%rsi), %%ymm0")), 1);
  EXPECT_EQ(WidthOf(ENCODED("vmaskmovps %%ymm0, %%ymm1, (%%rdi)")), 1);
  EXPECT_EQ(WidthOf(ENCODED("vpmovusdb %%zmm0, (%%rdi)")), 1);
}

TEST(MoveWidth, CountsTheFirstRunOfAMaskedMove) {
  unsigned size = 0, offset = 0, unused = 0;
  __cpuid_count(0xD, 5, size, offset, unused, unused);
  // Without AVX-512 the offset is 0, which serves as well here.
  std::vector<char> state(offset + 64);
  const auto width = [&](const void* code, uint64_t k1) {
    std::memcpy(&state[offset + sizeof(k1)], &k1, sizeof(k1));
    return WidthOf(code, state.data());
  };
  const void* floats = ENCODED("vmovups %%zmm0, (%%rdi)%{%%k1%}");
  EXPECT_EQ(width(floats, 0b111), 12);
  EXPECT_EQ(width(floats, 0b110'1100), 8);
  EXPECT_EQ(width(floats, ~uint64_t{0}), 64);
  EXPECT_EQ(width(floats, 0), 1);
  EXPECT_EQ(width(ENCODED("vmovupd %%zmm0, (%%rdi)%{%%k1%}"), 0b11), 16);
  EXPECT_EQ(width(ENCODED("vmovdqu8 %%ymm16, (%%rdi)%{%%k1%}"), 0b1'1111), 5);
  EXPECT_EQ(width(ENCODED("vmovdqu16 %%ymm16, (%%rdi)%{%%k1%}"), 0b111), 6);
}

}  // namespace
}  // namespace accel::sim::internal

#endif
