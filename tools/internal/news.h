#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>

#include "accel/tools/internal/simulation.h"

namespace accel::internal {

// Returns whether it was the first news of the whole run.
inline bool SendNews(char news) {
  const char* path = std::getenv(kNewsVariable);
  const int file =
      path == nullptr ? -1 : open(path, O_WRONLY | O_APPEND | O_CLOEXEC);
  if (file < 0) return false;
  const bool first =
      write(file, &news, 1) == 1 && lseek(file, 0, SEEK_CUR) == 1;
  close(file);
  return first;
}

[[noreturn]] inline void Refuse(const char* why) {
  std::fprintf(stderr, "simulate: %s\n", why);
  SendNews(kFailureNews);
  _exit(kBadUsageStatus);
}

}  // namespace accel::internal
