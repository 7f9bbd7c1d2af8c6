#pragma once

#include <sys/wait.h>

#include <cstdlib>
#include <fstream>
#include <sstream>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "gtest/gtest.h"

#include "accel/device/environment.h"

namespace accel {

struct Finished {
  int status;
  std::string out;
  std::string err;
};

inline std::string ReadFile(const std::string& path) {
  return (std::ostringstream() << std::ifstream(path).rdbuf()).str();
}

// Runs a program with more environment variables, and waits for it.
inline Finished RunProgram(const std::vector<std::string>& words,
                           const Environment::Variables& variables = {}) {
  const auto quoted = [](const std::string& word) {
    return absl::StrCat(" '", absl::StrReplaceAll(word, {{"'", "'\\''"}}), "'");
  };
  std::string command = "env";
  for (const auto& [name, value] : variables)
    command += quoted(absl::StrCat(name, "=", value));
  for (const std::string& word : words) command += quoted(word);
  const std::string out = ::testing::TempDir() + "/out";
  const std::string err = ::testing::TempDir() + "/err";
  absl::StrAppend(&command, " >", quoted(out), " 2>", quoted(err));
  // NOLINTNEXTLINE(bugprone-command-processor): every word is quoted.
  const int status = std::system(command.c_str());
  return {WEXITSTATUS(status), ReadFile(out), ReadFile(err)};
}

}  // namespace accel
