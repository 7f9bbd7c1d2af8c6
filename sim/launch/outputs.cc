#include "accel/sim/launch/outputs.h"

#include <cerrno>
#include <filesystem>
#include <fstream>
#include <string_view>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "nlohmann/json.hpp"

#include "accel/base/text.h"

namespace accel::internal {
namespace {

namespace fs = std::filesystem;

std::string_view NameOf(Output output) {
  return output == Output::kTrace ? "trace" : "report";
}

bool IsEarlierOutput(const std::string& path) {
  std::ifstream file(path);
  std::string start(256, '\0');
  file.read(start.data(), std::ssize(start));
  if (start.starts_with("{\"traceEvents\": ["))
    return absl::StrContains(start, "accel simulator");
  if (!absl::StrContains(start, "\"schema\"")) return false;
  const auto report = nlohmann::json::parse(std::ifstream(path), nullptr,
                                            /*allow_exceptions=*/false);
  return report.contains("hazards") && report.contains("devices");
}

}  // namespace

absl::Status CannotWrite(Output output, const std::string& path) {
  const int error = errno;
  return absl::ErrnoToStatus(
      error,
      absl::StrCat("cannot write the ", NameOf(output), " to ", Quote(path)));
}

absl::StatusOr<std::string> PrepareOutput(
    Output output, const std::string& path,
    std::initializer_list<std::string> other_files) {
  if (path.empty()) return path;
  if (!std::ofstream(path, std::ios::app)) return CannotWrite(output, path);
  const auto refuse = [&](std::string_view why) {
    return absl::InvalidArgumentError(absl::StrCat(
        "the ", NameOf(output), " would overwrite ", Quote(path), ", ", why));
  };
  std::error_code error;
  for (const std::string& other : other_files) {
    if (fs::equivalent(path, other, error))
      return refuse("which another flag names");
  }
  if (fs::is_regular_file(path, error) && !fs::is_empty(path, error) &&
      !IsEarlierOutput(path))
    return refuse(
        "which is not an earlier trace or report; remove it, or name another");
  std::string absolute = fs::absolute(path, error).string();
  if (error)
    return absl::ErrnoToStatus(error.value(), "cannot find the current folder");
  return absolute;
}

}  // namespace accel::internal
