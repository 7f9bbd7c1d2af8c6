#include <fstream>

#include "gtest/gtest.h"
#include "nlohmann/json.hpp"

namespace {

nlohmann::json Read(const char* path) {
  return nlohmann::json::parse(std::ifstream(path));
}

TEST(Sources, AreListedForPipAndCMakeAsBazelBuildsThem) {
  const nlohmann::json changes = nlohmann::json::diff(
      Read("bazel/sources.json"), Read("bazel/current_sources.json"));
  EXPECT_TRUE(changes.empty())
      << "run tools/update_sources.sh, for " << changes;
}

}  // namespace
