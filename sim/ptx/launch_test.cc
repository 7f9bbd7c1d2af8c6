#include "accel/sim/ptx/launch.h"

#include <cstring>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "gmock/gmock.h"

#include "accel/sim/ptx/small_floats.h"

namespace accel::sim::internal::ptx {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::ThrowsMessage;

// It takes line 1. Each thread has its number in t, and its own word of the
// first buffer at `own`.
constexpr char kStart[] =
    ".version 8.0 .target sm_90 .address_size 64 "
    ".extern .func (.param .b32 r) vprintf(.param .b64 a, .param .b64 b); "
    ".func (.param .b32 y) twice(.param .b32 x) { .reg .b32 v; ld.param.b32 v, "
    "[x]; add.s32 v, v, v; st.param.b32 [y], v; ret; } "
    ".entry k(.param .u64 x, .param .u64 y) { .reg .b32 t, r<9>; .reg .b16 "
    "h<2>; "
    ".reg .b64 first, second, own, w<2>; .reg .pred p, q; .shared .align 16 "
    ".b32 s[64]; "
    "ld.param.u64 first, [x]; ld.param.u64 second, [y]; mov.u32 t, %tid.x; "
    "mad.wide.u32 own, t, 4, first;\n";

// Two buffers of 64 words, side by side.
class Kernels : public ::testing::Test, public GlobalMemory {
 protected:
  static constexpr uint64_t kFirst = 0x10000, kSecond = kFirst + 256;

  std::optional<Buffer> BufferAround(uint64_t address) override {
    if (address < kFirst || address >= kSecond + 256) return std::nullopt;
    const uint64_t begin = address < kSecond ? kFirst : kSecond;
    return Buffer{begin, begin + 256,
                  reinterpret_cast<char*>(&words_[(begin - kFirst) / 4])};
  }
  bool IsMapped(uint64_t address) override {
    return BufferAround(address).has_value();
  }

  Outcome Launch(const std::string& body, uint32_t threads = 1,
                 uint32_t blocks = 1, int64_t resident = 8) {
    const Module module = Parse(absl::StrCat(kStart, body, "}"));
    const Kernel kernel = Decode(module, module.functions.at("k"),
                                 [](const Variable&) { return kSecond; });
    const uint64_t parameters[] = {kFirst, kSecond};
    return ptx::Run(
        kernel, {{blocks, 1, 1}, {threads, 1, 1}, 0, resident},
        {reinterpret_cast<const char*>(parameters), sizeof(parameters)}, *this);
  }

  // What each thread leaves in r0.
  std::vector<uint32_t> Results(const std::string& body, uint32_t threads = 1) {
    const Outcome outcome =
        Launch(body + "; st.global.b32 [own], r0;", threads);
    EXPECT_FALSE(outcome.failure) << outcome.failure->what();
    EXPECT_THAT(outcome.mistakes, IsEmpty());
    return {words_.begin(), words_.begin() + threads};
  }

  std::vector<uint32_t> words_ = std::vector<uint32_t>(128);
};

TEST_F(Kernels, ComputeAsTheSpecificationSays) {
  for (
      const auto& [body, result] :
      std::vector<std::pair<std::string, uint32_t>>{
          {"mul.hi.s32 r0, -2, 0x7FFFFFFF", 0xFFFFFFFF},
          {"div.s32 r0, 0x80000000, -1", 0x80000000},
          {"add.s16x2 r0, 0x0001FFFF, 0x00020001", 0x00030000},
          {"rem.s32 r0, -7, 2", 0xFFFFFFFF},
          {"shr.s32 r0, -8, 99", 0xFFFFFFFF},
          {"shl.b32 r0, 1, 32", 0},
          {"bfe.s32 r0, 0xF0, 4, 4", 0xFFFFFFFF},
          {"bfi.b32 r0, 0xAB, 0x11111111, 8, 8", 0x1111AB11},
          {"prmt.b32 r0, 0x33221180, 0x77665544, 0x7418", 0x774411FF},
          {"lop3.b32 r0, 0xF0, 0xCC, 0xAA, 0x80", 0x80},
          {"add.cc.u32 r1, -1, 1; addc.u32 r0, 4, 0", 5},
          {"sub.cc.u32 r1, 0, 1; subc.u32 r0, 4, 0", 3},
          {"mov.b16 h0, -1; min.s16 h0, h0, 1; cvt.s32.s16 r0, h0", 0xFFFFFFFF},
          {"mov.b32 r1, 0x12345678; mov.b32 {h0, h1}, r1; mov.b32 r0, {h1, h0}",
           0x56781234},
          {"add.rp.f32 r0, 1.0, 0f33000000", 0x3F800001},
          {"add.f32 r0, 1.0, 0f33000000", 0x3F800000},
          {"div.rn.f32 r0, 0.0, 0.0", 0x7FFFFFFF},
          {"fma.rn.bf16 h0, 0x3F88, 0x3F88, 0x0D80; cvt.u32.u16 r0, h0",
           0x3F91},
          {"mul.ftz.f32 r0, 0f00000001, 4.0", 0},
          {"max.f32 r0, 0f7FC00000, 2.0", 0x40000000},
          {"min.f32 r0, 0.0, -0.0", 0x80000000},
          {"cvt.rzi.s32.f32 r0, 1e10", 0x7FFFFFFF},
          {"cvt.rni.s32.f32 r0, 2.5", 2},
          {"cvt.rn.f16x2.f32 r1, 1.0, 2.0; add.f16x2 r0, r1, r1", 0x40004400},
          {"cvt.rn.satfinite.e4m3x2.f32 h0, 1000.0, -1.0; cvt.u32.u16 r0, h0",
           0x7EB8},
          {"setp.ltu.f32 p|q, 0f7FC00000, 0.0; selp.b32 r0, 1, 2, q", 2},
          {"{ .reg .b32 a, a<2>; mov.b32 a, 3; mov.b32 a1, 4; add.s32 r0, a, "
           "a1; }",
           7},
          {"{ .param .b32 a, b; st.param.b32 [a], 21; call (b), twice, (a); "
           "ld.param.b32 r0, [b]; }",
           42}}) {
    EXPECT_THAT(Results(body), ElementsAre(result)) << body;
  }
}

TEST(SmallFloats, RoundAlikeByBothRoutesAndComeBackExactly) {
  for (uint32_t half = 0; half < 0x7C00; ++half) {
    const float value = FromF16(half),
                between = (value + FromF16(half + 1)) / 2;
    ASSERT_EQ(ToF16(value), half);
    ASSERT_EQ(Narrow(-value, Type::Kind::kF16, Rounding::kUp, false),
              half | 0x8000);
    ASSERT_EQ(ToF16(between), half + half % 2);
    ASSERT_EQ(Narrow(between, Type::Kind::kF16, Rounding::kNearest, false),
              ToF16(between));
    ASSERT_EQ(Narrow(value, Type::Kind::kBf16, Rounding::kNearest, false),
              ToBf16(value));
  }
  EXPECT_EQ(Narrow(1e9, Type::Kind::kF16, Rounding::kToZero, false), 0x7BFF);
  EXPECT_EQ(FromE4m3(0x7E), 448);
}

TEST_F(Kernels, DivergentLanesMeetForAShuffle) {
  // The odd lanes take a path that lies after the shuffle.
  EXPECT_THAT(
      Results(
          "and.b32 r1, t, 1; setp.eq.u32 p, r1, 1; mov.b32 r2, 10; @p bra odd;"
          "meet: shfl.sync.bfly.b32 r0, r2, 1, 31, -1; bra end;"
          "odd: mov.b32 r2, t; bra meet; end:",
          4),
      ElementsAre(1, 10, 3, 10));
}

TEST_F(Kernels, CountAcrossABarrier) {
  EXPECT_THAT(Results("setp.lt.u32 p, t, 40; bar.red.popc.u32 r0, 0, p", 64),
              Each(40));
}

TEST_F(Kernels, GiveTheExactBytesThatTheyTouch) {
  const Outcome outcome = Launch(
      "mad.wide.u32 w0, t, 8, second; ld.global.b32 r0, [own]; st.global.b16 "
      "[w0], 1;",
      2);
  EXPECT_THAT(outcome.uses[0].reads,
              ElementsAre(ByteRange{kFirst, kFirst + 8}));
  EXPECT_THAT(outcome.uses[0].writes, IsEmpty());
  EXPECT_THAT(outcome.uses[1].writes,
              ElementsAre(ByteRange{kSecond, kSecond + 2},
                          ByteRange{kSecond + 8, kSecond + 10}));
}

TEST_F(Kernels, MayNotReachOneBufferFromAnothersPointer) {
  const Outcome outcome = Launch("st.global.b32 [own + 8], 7;", 64);
  ASSERT_EQ(outcome.mistakes.size(), 1);
  const Mistake& mistake = outcome.mistakes[0];
  EXPECT_FALSE(mistake.first);
  EXPECT_EQ(mistake.second.thread[0], 62);
  EXPECT_EQ(mistake.second.line, 2);
  EXPECT_EQ(mistake.buffer->begin, kFirst);
  EXPECT_EQ(words_[64], 0);
  EXPECT_THAT(
      Launch(
          "setp.eq.u32 p, t, 0; selp.b64 w0, first, second, p; st.b32 [w0], 7;",
          2)
          .mistakes,
      IsEmpty());
}

TEST_F(Kernels, MayGoBackFromABuffersEndButNotFromItsStart) {
  const std::string store = "st.global.b32 [second - 4], 7;";
  EXPECT_THAT(Launch(store).mistakes, IsEmpty());
  EXPECT_EQ(words_[63], 7);
  EXPECT_EQ(Launch(store + "st.global.b32 [second], 7;").mistakes.size(), 1);
}

TEST_F(Kernels, RaceUnlessSomethingOrdersTheirThreads) {
  const auto exchange = [](const char* between, int distance) {
    return absl::StrCat(
        "mov.b32 r1, s; mad.lo.u32 r2, t, 4, r1; st.shared.b32 [r2], t;",
        between, "xor.b32 r3, t, ", distance,
        "; mad.lo.u32 r2, r3, 4, r1; ld.shared.b32 r0, [r2];");
  };
  struct Case {
    std::string body;
    uint32_t threads, blocks;
    bool races;
  };
  for (const auto& [body, threads, blocks, races] : std::vector<Case>{
           {exchange("", 32), 64, 1, true},
           {exchange("bar.sync 0;", 32), 64, 2, false},
           {exchange("", 1), 64, 1, true},
           {exchange("bar.warp.sync -1;", 1), 64, 1, false},
           {exchange("bar.warp.sync -1;", 32), 64, 1, true},
           {"add.u32 r0, t, 100; st.global.b32 [first], r0;", 2, 1, true},
           {"st.global.b32 [first], 5;", 64, 2, false},
           {"mov.u32 r0, %ctaid.x; bar.sync 0; st.global.b32 [own], r0;", 1, 2,
            true},
           {exchange("atom.global.add.u32 r4, [first], 1;", 32), 64, 1, true},
           {"setp.lt.u32 p, t, 32; @p st.shared.b32 [s], 1; ld.shared.b32 r0, "
            "[s];",
            64, 1, true},
           {"ld.b32 r0, [second]; add.u32 r1, r0, 1; atom.cas.b32 r0, "
            "[second], r0, r1;",
            64, 2, false},
           {"atom.inc.u32 r0, [second + 4], 9; setp.eq.u32 p, r0, 2; @p st.b32 "
            "[second + 4], 0;",
            1, 3, false},
           {"st.shared.b32 [s], %laneid;", 64, 1, false},
           {"st.shared.b32 [s], t;", 64, 1, true},
           {"setp.eq.u32 p, t, 0; ld.b32 r0, [first]; add.u32 r0, r0, 1; @p "
            "st.b32 [first], r0; ld.b32 r0, [second]; add.u32 r0, r0, 1; @p "
            "st.b32 [second], r0;",
            64, 1, false},
           {"ld.b32 r0, [own]; st.b32 [own], 9; ld.b32 r0, [own];", 64, 1,
            false},
           {"ld.b32 r0, [own]; add.u32 r0, r0, 1; st.b32 [own], r0;", 32, 2,
            true},
           {"st.b32 [own], 77; setp.eq.u32 p, t, 40; @p ld.b8 r0, [first + 5];",
            64, 1, true},
           {"st.b32 [own], 78; setp.eq.u32 p, t, 1; @p ld.b8 r0, [first + 5];",
            64, 1, false},
           {"red.global.add.u32 [first], 1;", 64, 2, false}}) {
    const Outcome outcome = Launch(body, threads, blocks);
    EXPECT_EQ(!outcome.mistakes.empty(), races) << body;
    for (const Mistake& mistake : outcome.mistakes)
      EXPECT_TRUE(mistake.first) << body;
  }
}

TEST_F(Kernels, TakeALockInTurns) {
  const Outcome outcome = Launch(
      "spin: atom.global.acquire.cas.b32 r0, [second], 0, 1; setp.ne.u32 p, "
      "r0, 0; @p bra spin;"
      "ld.global.b32 r1, [first]; add.u32 r1, r1, 1; st.global.b32 [first], r1;"
      "atom.global.release.exch.b32 r0, [second], 0;",
      40, 3);
  EXPECT_THAT(outcome.mistakes, IsEmpty());
  EXPECT_EQ(words_[0], 120);
}

TEST_F(Kernels, WaitForLaterBlocksOnlyIfTheGpuHoldsThem) {
  const std::string meet =
      "red.global.add.u32 [first], 1;\n"
      "spin: ld.volatile.global.u32 r0, [first]; setp.lt.u32 p, r0, 4; @p bra "
      "spin;";
  EXPECT_FALSE(Launch(meet, 1, 4).failure);
  words_[0] = 0;
  const Outcome stuck = Launch(meet, 1, 4, /*resident=*/3);
  EXPECT_EQ(stuck.failure.value().kind(), Error::Kind::kNoProgress);
  EXPECT_EQ(stuck.failure->line(), 3);
}

TEST_F(Kernels, StopWhereHardwareWouldStopOrHang) {
  using enum Error::Kind;
  for (const auto& [body, kind] :
       std::vector<std::pair<std::string, Error::Kind>>{
           {"ld.global.b32 r0, [first + 2];", kMisalignedAddress},
           {"ld.global.b32 r0, [0];", kIllegalAddress},
           {"trap;", kTrap},
           {"again: bra again;", kNoProgress},
           {"shr.u32 r0, t, 5; bar.sync r0;", kNoProgress}}) {
    EXPECT_EQ(Launch(body, 64).failure.value().kind(), kind) << body;
  }
}

TEST_F(Kernels, ReportAnAccessOutOfBoundsThatAlsoStopsThem) {
  for (const char* address : {"[0]", "[first + 254]"}) {
    const Outcome outcome = Launch(absl::StrCat("ld.b32 r0, ", address, ";"));
    EXPECT_TRUE(outcome.failure) << address;
    EXPECT_EQ(outcome.mistakes.size(), 1) << address;
  }
}

TEST_F(Kernels, BlameAnOverrunOfUnknownOriginOnTheBufferJustBeforeIt) {
  const Outcome outcome = Launch(
      "st.shared.b64 [s], second; ld.shared.b64 w0, [s]; ld.global.b32 r0, [w0 "
      "+ 260];");
  ASSERT_EQ(outcome.mistakes.size(), 1);
  ASSERT_TRUE(outcome.mistakes[0].buffer);
  EXPECT_EQ(outcome.mistakes[0].buffer->begin, kSecond);
}

TEST_F(Kernels, Print) {
  std::strcpy(reinterpret_cast<char*>(&words_[64]), "%d: %.1f%%\n");
  EXPECT_EQ(
      Launch(
          "{ .local .align 8 .b8 values[16]; .param .b64 a, b; .param .b32 c;"
          "st.local.b32 [values], t; st.local.f64 [values + 8], 2.5; "
          "cvta.local.u64 w0, values;"
          "st.param.b64 [a], second; st.param.b64 [b], w0; call (c), vprintf, "
          "(a, b); }",
          2)
          .printed,
      "0: 2.5%\n1: 2.5%\n");
}

TEST_F(Kernels, NameWhatIsUnsupportedOrBroken) {
  for (const auto& [body, message] :
       std::vector<std::pair<std::string, std::string>>{
           {"tcgen05.fence::before_thread_sync;",
            "the instruction tcgen05.fence"},
           {"add.strange.s32 r0, 1, 2;", "the instruction add.strange.s32"},
           {"add.s32 r0, 1;", "too few operands"},
           {"bra nowhere;", "no label \"nowhere\""},
           {"add.s32 r0 1, 2;", "expected \";\""}}) {
    EXPECT_THAT([&] { Launch(body); },
                ThrowsMessage<Error>(HasSubstr(message)));
  }
}

}  // namespace
}  // namespace accel::sim::internal::ptx
