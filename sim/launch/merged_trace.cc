#include "accel/sim/launch/merged_trace.h"

#include <cstdint>
#include <filesystem>
#include <fstream>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "nlohmann/json.hpp"

#include "accel/sim/launch/outputs.h"
#include "accel/sim/machine/trace.h"

namespace accel::internal {

absl::Status MergeTraces(const std::string& path,
                         absl::Span<const int> processes) {
  using sim::internal::Trace;
  if (std::error_code unknown;
      processes.empty() || !std::filesystem::is_regular_file(path, unknown) ||
      std::filesystem::is_empty(path, unknown))
    return absl::OkStatus();
  std::ofstream merged(path, std::ios::in | std::ios::out);
  merged.seekp(-std::ssize(Trace::kEnding), std::ios::end);
  int64_t track = 1;
  for (const int process : processes) {
    ++track;
    std::ifstream own(absl::StrCat(path, ".", process));
    for (std::string line; std::getline(own, line);) {
      auto event = nlohmann::json::parse(absl::StripSuffix(line, ","), nullptr,
                                         /*allow_exceptions=*/false);
      if (!event.is_object()) continue;
      event["pid"] = track;
      // Each process numbers its arrows from 1.
      if (event.contains("id"))
        event["id"] = (track << 32) + event["id"].get<int64_t>();
      merged << ",\n" << event.dump(-1, ' ', /*ensure_ascii=*/true);
    }
  }
  if (merged << Trace::kEnding << std::flush) return absl::OkStatus();
  return CannotWrite(Output::kTrace, path);
}

}  // namespace accel::internal
