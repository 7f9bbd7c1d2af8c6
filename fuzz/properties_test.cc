// The fuzzers' checks, on seeded text that is quick enough for every run.
#include "accel/fuzz/properties.h"

#include <fstream>
#include <random>
#include <string>
#include <vector>

#include "absl/strings/escaping.h"
#include "gtest/gtest.h"

namespace accel::fuzz {
namespace {

std::vector<std::string> Words() {
  std::vector<std::string> words;
  std::ifstream dictionary("fuzz/words.dict");
  for (std::string line; std::getline(dictionary, line);) {
    if (line[0] == '"')
      absl::CUnescape(line.substr(1, line.size() - 2), &words.emplace_back());
  }
  return words;
}

struct Parser {
  const char* name;
  absl::Status (*check)(std::string_view);
  int rounds;
};

class Properties : public ::testing::TestWithParam<Parser> {};

TEST_P(Properties, HoldForSeededText) {
  const std::vector<std::string> words = Words();
  ASSERT_GT(words.size(), 40);
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  for (int round = 0; round < GetParam().rounds; ++round) {
    std::string text;
    for (size_t count = random() % 7; count > 0; --count) {
      // Text that is all noise would seldom get far.
      text += random() % 3 == 0 ? std::string(1, "0123,,"[random() % 6])
                                : words[random() % words.size()];
    }
    ASSERT_EQ(GetParam().check(text), absl::OkStatus()) << absl::CEscape(text);
  }
}

TEST_P(Properties, HoldForEachWordRepeatedPastEveryLimit) {
  for (const std::string& word : Words()) {
    std::string text;
    while (text.size() < 20'000) text += word;
    for (const size_t length : {100, 8000, 20'000}) {
      ASSERT_EQ(GetParam().check(text.substr(0, length)), absl::OkStatus())
          << length << " bytes of " << absl::CEscape(word);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(
    Each, Properties,
    ::testing::Values(Parser{"Device", CheckDevice, 10'000},
                      Parser{"Spec", CheckSpec, 20'000},
                      Parser{"Masks", CheckMasks, 2000},
                      Parser{"AssignedIds", CheckAssignedIds, 5000},
                      Parser{"MachineSpec", CheckMachineSpec, 5000},
                      Parser{"Size", CheckSize, 10'000}),
    [](const auto& each) { return each.param.name; });

}  // namespace
}  // namespace accel::fuzz
