#include <fstream>
#include <sstream>

#include "gmock/gmock.h"

namespace {

using ::testing::HasSubstr;
using ::testing::Not;

std::string Query(const std::string& name) {
  return (std::ostringstream() << std::ifstream("device/" + name).rdbuf())
      .str();
}

TEST(Dependencies, ThePureTargetsDoNotNeedLibTorch) {
  EXPECT_THAT(Query("pure_deps"), HasSubstr("//memory:tracking"));
  EXPECT_THAT(Query("pure_deps"), Not(HasSubstr("libtorch")));
}

TEST(Dependencies, TheFacadeNeedsLibTorchButNoTestCode) {
  EXPECT_THAT(Query("accel_deps"), HasSubstr("libtorch"));
  EXPECT_THAT(Query("accel_deps"), Not(HasSubstr("//sim")));
  EXPECT_THAT(Query("accel_deps"), Not(HasSubstr("//testing")));
  EXPECT_THAT(Query("accel_deps"), Not(HasSubstr("googletest")));
}

}  // namespace
