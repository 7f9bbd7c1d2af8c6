// A simulated process's side of the verdicts. The preloaded library uses it
// too, and so it needs no Abseil.
#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <string_view>
#include <tuple>

#include "accel/sim/launch/protocol.h"

namespace accel::internal {

inline const char* RunVariable(const char* name) {
  return accel_run_variable != nullptr ? accel_run_variable(name)
                                       : std::getenv(name);
}

// Returns -1 in a process that has outlived its run, as a background job can.
// By then the path may lead to another process's file.
inline int OpenRunFile(int flags) {
  const char* const path = RunVariable(kRunFileVariable);
  char target[64] = {};
  if (path == nullptr || readlink(path, target, sizeof(target) - 1) < 0)
    return -1;
  const std::string_view name = target;
  constexpr std::string_view kPrefix = "/memfd:";
  return name.starts_with(kPrefix) &&
                 name.substr(kPrefix.size()).starts_with(kRunFileName)
             ? open(path, flags | O_CLOEXEC)
             : -1;
}

inline bool IsRunOver() {
  const int file = OpenRunFile(O_RDONLY);
  if (file < 0) return true;
  char is_over = 0;
  std::ignore = pread(file, &is_over, 1, static_cast<off_t>(Verdict::kOver));
  close(file);
  return is_over != 0;
}

inline void GiveVerdict(Verdict verdict) {
  const int file = OpenRunFile(O_WRONLY);
  if (file < 0) return;
  std::ignore = pwrite(file, "\1", 1, static_cast<off_t>(verdict));
  close(file);
}

inline void GiveVerdict(Verdict verdict, std::string_view why) {
  std::fputs("simulate: ", stderr);
  for (const char character : why) {
    const auto byte = static_cast<unsigned char>(character);
    std::fprintf(stderr, byte >= ' ' && byte <= '~' ? "%c" : "\\x%02x", byte);
  }
  std::fputc('\n', stderr);
  GiveVerdict(verdict);
}

// Ends the process, because it cannot be simulated.
[[noreturn]] inline void RefuseProcess(std::string_view why,
                                       Verdict verdict = Verdict::kFailure) {
  GiveVerdict(verdict, why);
  _exit(kRefusalStatus);
}

}  // namespace accel::internal
