// Each program must print exactly the report in the .stderr file beside it, and
// with --fixed nothing at all. update_reports.sh rewrites those files.
#include <filesystem>
#include <string>
#include <vector>

#include "absl/strings/str_split.h"
#include "gmock/gmock.h"

#include "accel/tools/tests/run.h"

namespace accel {
namespace {

constexpr char kFolder[] = "examples/hazards/programs/";

std::vector<std::string> ProgramNames() {
  std::vector<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(kFolder)) {
    if (entry.path().extension() == ".cc") names.push_back(entry.path().stem());
  }
  return names;
}

class Program : public ::testing::TestWithParam<std::string> {
 protected:
  std::vector<std::string> Command() const {
    const std::vector<std::string> around =
        absl::StrSplit(ReadFile(kFolder + GetParam() + ".cc"), "// Machine: ");
    const std::string spec = around.at(1).substr(0, around[1].find('\n'));
    return {"tools/simulate", spec, "--", "examples/hazards/hazards",
            GetParam()};
  }
};

TEST_P(Program, PrintsItsReport) {
  const Finished run = RunProgram(Command());
  EXPECT_EQ(run.status, 66);
  EXPECT_EQ(run.err, ReadFile(kFolder + GetParam() + ".stderr"));
}

TEST_P(Program, IsSilentOnceFixed) {
  std::vector<std::string> command = Command();
  command.emplace_back("--fixed");
  const Finished run = RunProgram(command);
  EXPECT_EQ(run.status, 0);
  EXPECT_EQ(run.err, "");
}

INSTANTIATE_TEST_SUITE_P(Gallery, Program, ::testing::ValuesIn(ProgramNames()),
                         [](const auto& info) { return info.param; });

}  // namespace
}  // namespace accel
