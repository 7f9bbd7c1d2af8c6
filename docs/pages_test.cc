// Keeps the manual's C++ samples the same as those that are compiled and run.
#include <filesystem>
#include <fstream>
#include <sstream>
#include <string>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "gtest/gtest.h"

namespace {

std::string Read(const std::filesystem::path& path) {
  return (std::ostringstream() << std::ifstream(path).rdbuf()).str();
}

// Without white space, comments and includes.
std::string Code(std::string_view text) {
  std::string code;
  for (const std::string_view line : absl::StrSplit(text, '\n')) {
    if (!absl::StartsWith(line, "#include"))
      code += line.substr(0, line.find("//"));
  }
  std::erase_if(code, absl::ascii_isspace);
  return code;
}

TEST(Pages, HaveOnlySamplesThatAreTested) {
  const std::string tested = Code(Read("docs/samples_test.cc"));
  std::vector<std::filesystem::path> pages = {"README.md"};
  for (const auto& entry : std::filesystem::directory_iterator("docs")) {
    if (entry.path().extension() == ".md") pages.push_back(entry.path());
  }
  int samples = 0;
  for (const std::filesystem::path& page : pages) {
    const std::vector<std::string> parts =
        absl::StrSplit(Read(page), "```cpp\n");
    for (size_t i = 1; i < parts.size(); ++i, ++samples) {
      const std::string sample = parts[i].substr(0, parts[i].find("```"));
      // .ci/downstream builds and runs the README's whole program.
      if (page == "README.md" && absl::StartsWith(sample, "// main.cc"))
        continue;
      EXPECT_TRUE(absl::StrContains(tested, Code(sample)))
          << "this sample in " << page << " is not in docs/samples_test.cc:\n"
          << sample;
    }
  }
  EXPECT_GE(samples, 10);
}

}  // namespace
