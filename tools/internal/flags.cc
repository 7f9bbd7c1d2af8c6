#include "accel/tools/internal/flags.h"

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <iostream>
#include <map>

#include "absl/flags/parse.h"
#include "absl/flags/reflection.h"
#include "absl/strings/match.h"

#include "accel/device/internal/text.h"

namespace accel::internal {

std::vector<std::string> ParseFlags(std::vector<char*> arguments,
                                    std::string_view usage,
                                    std::string_view source_file) {
  std::map<std::string_view, const absl::CommandLineFlag*> ours;
  std::vector<std::string_view> names;
  for (const auto& [name, flag] : absl::GetAllFlags()) {
    if (absl::EndsWith(flag->Filename(), source_file))
      ours[names.emplace_back(name)] = flag;
  }
  std::ranges::sort(names);
  for (const std::string_view argument : arguments) {
    if (argument != "--help" && argument != "-h") continue;
    std::cout << usage << "\n\n";
    for (const auto& [name, flag] : ours)
      std::cout << "  --" << name << "\n      " << flag->Help() << "\n";
    std::exit(0);
  }
  std::vector<char*> positional;
  std::vector<absl::UnrecognizedFlag> unknown;
  absl::ParseAbseilFlagsOnly(static_cast<int>(arguments.size()),
                             arguments.data(), positional, unknown);
  if (!unknown.empty()) {
    std::cerr << "unknown flag " << Quote(unknown[0].flag_name)
              << Suggestion(unknown[0].flag_name, names) << "\n";
    std::exit(1);
  }
  return {positional.begin() + 1, positional.end()};
}

std::string UserPath(const std::string& path) {
  const char* folder = std::getenv("BUILD_WORKING_DIRECTORY");
  return folder == nullptr || path.empty()
             ? path
             : (std::filesystem::path(folder) / path).string();
}

}  // namespace accel::internal
