#include "accel/sim/launch/flags.h"

#include <cstdlib>
#include <filesystem>
#include <iostream>
#include <map>
#include <optional>

#include "absl/flags/reflection.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"

#include "accel/base/text.h"
#include "accel/device/version.h"

namespace accel::internal {
namespace {

using Flags = std::map<std::string_view, absl::CommandLineFlag*>;

absl::Status Unknown(std::string_view name, const Flags& flags) {
  std::vector<std::string_view> names;
  for (const auto& [known, flag] : flags) names.push_back(known);
  return absl::InvalidArgumentError(
      absl::StrCat("unknown flag ", Quote(name), Suggestion(name, names)));
}

// `text` is "name" or "name=value". The value may be the next of `rest`.
absl::Status SetFlag(std::string_view text, const Flags& flags,
                     absl::Span<char* const>& rest) {
  std::string_view name = text.substr(0, text.find('='));
  std::optional<std::string_view> value;
  if (name != text) value = text.substr(name.size() + 1);
  if (const auto negated = flags.find(absl::StripPrefix(name, "no"));
      !value && !flags.contains(name) && negated != flags.end() &&
      negated->second->IsOfType<bool>()) {
    name = negated->first;
    value = "false";
  }
  if (!flags.contains(name)) return Unknown(name, flags);
  absl::CommandLineFlag& flag = *flags.at(name);
  if (!value && flag.IsOfType<bool>()) value = "true";
  if (!value && rest.empty())
    return absl::InvalidArgumentError(
        absl::StrCat("--", name, " needs a value"));
  if (!value) {
    value = rest.front();
    rest.remove_prefix(1);
  }
  std::string error;
  if (flag.ParseFrom(*value, &error)) return absl::OkStatus();
  return absl::InvalidArgumentError(Printable(error));
}

}  // namespace

// Abseil's own loop would print a bad value unescaped, and then exit.
absl::StatusOr<std::vector<std::string>> ParseFlags(
    absl::Span<char* const> arguments, std::string_view usage,
    std::string_view source_file) {
  Flags flags;
  for (const auto& [name, flag] : absl::GetAllFlags()) {
    if (absl::EndsWith(flag->Filename(), source_file)) flags[name] = flag;
  }
  absl::Status status;
  std::vector<std::string> others;
  for (auto rest = arguments.subspan(1); !rest.empty();) {
    std::string_view argument = rest.front();
    rest.remove_prefix(1);
    if (argument == "--help" || argument == "-h") {
      std::cout << usage << "\n\n";
      for (const auto& [name, flag] : flags)
        std::cout << "  --" << name << "\n      " << flag->Help() << "\n";
      std::cout << "  --version\n      Print accel's version.\n";
      std::exit(0);
    }
    if (argument == "--version") {
      std::cout << "accel " ACCEL_VERSION "\n";
      std::exit(0);
    }
    if (argument == "--") continue;
    if (absl::ConsumePrefix(&argument, "-")) {
      status.Update(SetFlag(absl::StripPrefix(argument, "-"), flags, rest));
    } else {
      others.emplace_back(argument);
    }
  }
  if (!status.ok()) return status;
  return others;
}

std::string UserPath(const std::string& path) {
  const char* folder = std::getenv("BUILD_WORKING_DIRECTORY");
  return folder == nullptr || path.empty()
             ? path
             : (std::filesystem::path(folder) / path).string();
}

}  // namespace accel::internal
