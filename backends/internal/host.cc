#include "accel/backends/internal/host.h"

#include <unistd.h>

#include <fstream>
#include <string_view>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace accel::internal {
namespace {

// The value of the first "key: value" line.
std::optional<std::string> ReadField(const char* path, std::string_view key) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    const std::pair<std::string_view, std::string_view> field =
        absl::StrSplit(line, absl::MaxSplits(':', 1));
    if (absl::StripAsciiWhitespace(field.first) == key)
      return std::string(absl::StripAsciiWhitespace(field.second));
  }
  return std::nullopt;
}

}  // namespace

std::optional<std::string> HostProcessorName() {
  return ReadField("/proc/cpuinfo", "model name");
}

FreeAndTotal HostMemory() {
  FreeAndTotal memory;
  if (const int64_t pages = sysconf(_SC_PHYS_PAGES); pages > 0)
    memory.total = pages * sysconf(_SC_PAGESIZE);
  const std::string available =
      ReadField("/proc/meminfo", "MemAvailable").value_or("");
  if (int64_t kib = 0;
      absl::SimpleAtoi(absl::StripSuffix(available, "kB"), &kib))
    memory.free = kib * 1024;
  return memory;
}

}  // namespace accel::internal
