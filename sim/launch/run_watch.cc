#include "accel/sim/launch/run_watch.h"

#include <signal.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <optional>
#include <sstream>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"

#include "accel/base/text.h"
#include "accel/sim/host/host_room.h"

namespace accel::internal {
namespace {

using namespace std::chrono_literals;

// Loading LibTorch takes longer than this.
constexpr std::chrono::milliseconds kLongestPause = 100ms;
// Many cores together fill about this much.
constexpr int64_t kBytesInAMillisecond = 20 << 20;

std::string ProcessFile(pid_t process, const char* name) {
  return absl::StrCat("/proc/", process, "/", name);
}

// Empty once the process has ended.
std::string ReadProcessFile(pid_t process, const char* name) {
  std::ostringstream text;
  text << std::ifstream(ProcessFile(process, name)).rdbuf();
  return text.str();
}

std::vector<pid_t> WithDescendants(pid_t first) {
  std::vector<pid_t> processes = {first};
  for (size_t i = 0; i < processes.size(); ++i) {
    std::error_code ended;
    for (std::filesystem::directory_iterator
             thread(ProcessFile(processes[i], "task"), ended),
         end;
         thread != end; thread.increment(ended)) {
      std::ifstream children(thread->path() / "children");
      for (pid_t child = 0; children >> child;) processes.push_back(child);
    }
  }
  return processes;
}

}  // namespace

std::chrono::milliseconds RunWatch::Look(pid_t program) {
  if (const auto now = std::chrono::steady_clock::now();
      now >= next_look_for_escapes_) {
    LookForEscapes(WithDescendants(program));
    next_look_for_escapes_ = now + kLongestPause;
  }
  return values_are_off_ || !header_.Has(Verdict::kSimulated)
             ? kLongestPause
             : LookAtMemory(program);
}

void RunWatch::LookForEscapes(const std::vector<pid_t>& processes) {
  const std::set<std::string> known = std::exchange(simulated_, {});
  for (const pid_t process : processes) {
    const std::string image = ReadProcessFile(process, "auxv");
    if (known.contains(image)) {
      simulated_.insert(image);
      continue;
    }
    const std::string maps = ReadProcessFile(process, "maps");
    // The list is cut short if the process ends as it is read.
    if (!absl::StrContains(maps, "/libtorch_cpu.so") ||
        !absl::StrContains(maps, "[stack]"))
      continue;
    if (absl::StrContains(maps, kMarkOfEscape) ||
        !absl::StrContains(maps, kPreloadedLibraries[0])) {
      escaped_.emplace(
          absl::StripAsciiWhitespace(ReadProcessFile(process, "comm")));
    } else if (absl::StrContains(maps, kCudaLibrary) ||
               absl::StrContains(maps, kSimulatorLibrary)) {
      simulated_.insert(image);
    }
  }
}

std::chrono::milliseconds RunWatch::LookAtMemory(pid_t program) {
  const std::optional<sim::internal::HostRoom> room =
      sim::internal::ReadHostRoom();
  if (!room) return kLongestPause;
  if (room->spare_bytes > 0)
    return std::clamp(
        std::chrono::milliseconds(room->spare_bytes / kBytesInAMillisecond),
        5ms, kLongestPause);
  const std::vector<pid_t> processes = WithDescendants(program);
  const auto sum_of = [&processes](const char* field) {
    int64_t sum = 0;
    for (const pid_t process : processes)
      sum +=
          sim::internal::ReadBytesField(ProcessFile(process, "status"), field)
              .value_or(0);
    return sum;
  };
  // Devices' pages are shared memory, and an operator's scratch is not.
  int64_t on_devices = sum_of("RssShmem:");
  const int64_t held = on_devices + sum_of("RssAnon:");
  for (const sim::internal::DeviceUsage& usage : header_.usage)
    on_devices += usage.peak_reserved_bytes;
  // A host that is full for some other reason is not ours to mend.
  if (std::min(held, on_devices) < room->total_bytes / 20) return 20ms;
  why_stopped_ =
      sim::internal::OutOfHostRoom(*room, "the run holds " + FormatBytes(held));
  for (const pid_t process : processes) kill(process, SIGKILL);
  return kLongestPause;
}

}  // namespace accel::internal
