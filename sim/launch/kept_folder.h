// The folder in which a run with values off keeps old files. The preloaded
// library fills it, and simulate empties it, so this needs no Abseil.
#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdlib>
#include <functional>
#include <string>

#include "accel/sim/launch/verdicts.h"

namespace accel::internal {

using FileFacts = struct statx;

// Paths here are absolute, with no link but in their last part.

inline std::string KeptPathOf(const std::string& path) {
  return RunVariable(kKeptFolderVariable) + ("/files" + path);
}

// While this file exists, all that is at or under the path is the run's own,
// however old. It may have been moved there, for example.
inline std::string ClaimOn(const std::string& path) {
  return RunVariable(kKeptFolderVariable) +
         ("/claims/" + std::to_string(std::hash<std::string>()(path)));
}

inline bool Describe(int folder, const char* path, int flags,
                     FileFacts& facts) {
  return statx(folder, path, flags, STATX_BASIC_STATS | STATX_BTIME, &facts) ==
         0;
}

inline bool DescribeName(const std::string& path, FileFacts& facts) {
  return Describe(AT_FDCWD, path.c_str(), AT_SYMLINK_NOFOLLOW, facts);
}

// Where births are not recorded, the last write stands in.
inline bool IsOld(const FileFacts& facts) {
  const statx_timestamp time =
      (facts.stx_mask & STATX_BTIME) != 0 ? facts.stx_btime : facts.stx_mtime;
  return time.tv_sec * 1'000'000'000 + time.tv_nsec <
         std::strtoll(RunVariable(kStartVariable), nullptr, 10);
}

inline bool IsClaimed(std::string path) {
  for (; !path.empty(); path.resize(path.rfind('/'))) {
    if (access(ClaimOn(path).c_str(), F_OK) == 0) return true;
  }
  return false;
}

}  // namespace accel::internal
