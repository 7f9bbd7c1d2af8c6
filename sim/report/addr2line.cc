#include "accel/sim/report/addr2line.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <map>
#include <string_view>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

#include "accel/base/guarded.h"

// Neither LibTorch's symbolizer nor Abseil's can replace addr2line here. Abseil
// gives no lines. LibTorch gives one frame for each address, and in an
// optimised program that is a line of an inlined ATen header, not the user's.
//
// It takes long to read a module, so one stays running for each. It ends when
// this process does.

namespace accel::sim::internal {
namespace {

// Returns a socket to it, or -1. A shell starts it and exits, so that a program
// which waits for all of its children does not wait for this one.
int StartAddr2line(const std::string& module) {
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) return -1;
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null",
                                   O_WRONLY, 0);
  // It must hold none of the program's files. glibc 2.28 has no closefrom.
  std::error_code ignored;
  for (const auto& open :
       std::filesystem::directory_iterator("/proc/self/fd", ignored)) {
    if (const int file = std::stoi(open.path().filename());
        file > STDERR_FILENO)
      posix_spawn_file_actions_addclose(&actions, file);
  }
  const char* const arguments[] = {
      "sh", "-c",
      R"(addr2line --addresses --functions --inlines -e "$0" <&1 &)",
      module.c_str(), nullptr};
  pid_t shell = 0;
  if (posix_spawn(&shell, "/bin/sh", &actions, nullptr,
                  const_cast<char* const*>(arguments), environ) == 0) {
    while (waitpid(shell, nullptr, 0) < 0 && errno == EINTR) continue;
  }
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);
  return ends[0];
}

// Its answer has no end mark, so it is asked about an address that no module
// has as well.
std::string Ask(int socket, uintptr_t offset) {
  constexpr std::string_view kLastAddress = "0xffffffffffffffff\n";
  const std::string question =
      absl::StrCat(absl::Hex(offset), "\n", kLastAddress);
  const std::string ending = absl::StrCat(kLastAddress, "??\n??:0\n");
  if (send(socket, question.data(), question.size(), MSG_NOSIGNAL) < 0)
    return "";
  std::string answer;
  while (!absl::EndsWith(answer, ending)) {
    char buffer[4096];
    const ssize_t count = recv(socket, buffer, sizeof(buffer), 0);
    if (count == 0 || (count < 0 && errno != EINTR)) return "";
    if (count > 0) answer.append(buffer, count);
  }
  return answer.substr(0, answer.size() - ending.size());
}

}  // namespace

std::vector<SourcePlace> Addr2line(const std::string& module,
                                   uintptr_t offset) {
  // A forked child must not talk over its parent.
  const accel::internal::LockedGlobal<
      std::map<std::pair<pid_t, std::string>, int>>
      sockets;
  const auto [entry, is_new] = sockets->try_emplace({getpid(), module});
  if (is_new) entry->second = StartAddr2line(module);
  const std::vector<std::string> lines =
      absl::StrSplit(Ask(entry->second, offset), '\n', absl::SkipEmpty());
  std::vector<SourcePlace> places;
  // The first line repeats the address.
  for (size_t i = 1; i + 1 < lines.size(); i += 2)
    places.push_back({lines[i], lines[i + 1]});
  return places;
}

}  // namespace accel::sim::internal
