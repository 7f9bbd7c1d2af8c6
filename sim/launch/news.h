#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>

#include "accel/sim/launch/simulation.h"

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
  // Escaped here, as the preloaded library cannot link Abseil.
  std::fputs("simulate: ", stderr);
  for (; *why != '\0'; ++why) {
    const auto byte = static_cast<unsigned char>(*why);
    std::fprintf(stderr, byte >= ' ' && byte <= '~' ? "%c" : "\\x%02x", byte);
  }
  std::fputc('\n', stderr);
  SendNews(kFailureNews);
  _exit(kRefusalStatus);
}

}  // namespace accel::internal
