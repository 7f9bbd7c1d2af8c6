// Takes the place of the C library's functions that start a program, so that a
// child stays simulated whatever environment it is given.
#include <alloca.h>
#include <spawn.h>
#include <unistd.h>

#include <cstdarg>
#include <cstdio>
#include <string>

#include "accel/sim/loader/run_environment.h"
#include "accel/sim/shims/libc/interpose.h"

namespace accel::internal {
namespace {

using Words = char* const*;
using Exec = int(const char*, Words, Words);

// `start` takes the child's environment.
template <typename Start>
int InRun(Words given, Start start) {
  if (!IsInRun()) return start(given);
  void* const room = alloca(RoomForRunEnvironment(given));
  return start(RunEnvironment(given, room));
}

enum class Ending { kWithArguments, kWithEnvironment };

int ExecListed(Exec* exec, const char* path, const char* first, va_list rest,
               Ending ending) {
  size_t count = 1;
  va_list counting;
  va_copy(counting, rest);
  for (const char* word = first; word != nullptr; ++count)
    word = va_arg(counting, const char*);
  va_end(counting);
  char** const words = static_cast<char**>(alloca(count * sizeof(char*)));
  words[0] = const_cast<char*>(first);
  for (size_t i = 1; i < count; ++i) words[i] = va_arg(rest, char*);
  return exec(
      path, words,
      ending == Ending::kWithEnvironment ? va_arg(rest, Words) : environ);
}

// The C library starts a shell through none of the functions here.
std::string InRun(const char* command) {
  return IsInRun() ? ShellExportsOfRun() + command : command;
}

}  // namespace

ACCEL_INTERPOSE(int, execve, const char* path, Words words, Words given) {
  return InRun(given, [&](Words environment) {
    return ACCEL_NEXT(execve)(path, words, environment);
  });
}

ACCEL_INTERPOSE(int, execvpe, const char* name, Words words, Words given) {
  return InRun(given, [&](Words environment) {
    return ACCEL_NEXT(execvpe)(name, words, environment);
  });
}

ACCEL_INTERPOSE(int, fexecve, int file, Words words, Words given) {
  return InRun(given, [&](Words environment) {
    return ACCEL_NEXT(fexecve)(file, words, environment);
  });
}

ACCEL_INTERPOSE(int, execveat, int folder, const char* path, Words words,
                Words given, int flags) {
  return InRun(given, [&](Words environment) {
    return ACCEL_NEXT(execveat)(folder, path, words, environment, flags);
  });
}

ACCEL_INTERPOSE(int, execv, const char* path, Words words) {
  return ACCEL_OURS(execve)(path, words, environ);
}

ACCEL_INTERPOSE(int, execvp, const char* name, Words words) {
  return ACCEL_OURS(execvpe)(name, words, environ);
}

ACCEL_INTERPOSE(int, execl, const char* path, const char* first, ...) {
  va_list rest;
  va_start(rest, first);
  const int result =
      ExecListed(ACCEL_OURS(execve), path, first, rest, Ending::kWithArguments);
  va_end(rest);
  return result;
}

ACCEL_INTERPOSE(int, execlp, const char* name, const char* first, ...) {
  va_list rest;
  va_start(rest, first);
  const int result = ExecListed(ACCEL_OURS(execvpe), name, first, rest,
                                Ending::kWithArguments);
  va_end(rest);
  return result;
}

ACCEL_INTERPOSE(int, execle, const char* path, const char* first, ...) {
  va_list rest;
  va_start(rest, first);
  const int result = ExecListed(ACCEL_OURS(execve), path, first, rest,
                                Ending::kWithEnvironment);
  va_end(rest);
  return result;
}

ACCEL_INTERPOSE(int, posix_spawn, pid_t* child, const char* path,
                const posix_spawn_file_actions_t* actions,
                const posix_spawnattr_t* attributes, Words words, Words given) {
  return InRun(given, [&](Words environment) {
    return ACCEL_NEXT(posix_spawn)(child, path, actions, attributes, words,
                                   environment);
  });
}

ACCEL_INTERPOSE(int, posix_spawnp, pid_t* child, const char* name,
                const posix_spawn_file_actions_t* actions,
                const posix_spawnattr_t* attributes, Words words, Words given) {
  return InRun(given, [&](Words environment) {
    return ACCEL_NEXT(posix_spawnp)(child, name, actions, attributes, words,
                                    environment);
  });
}

ACCEL_INTERPOSE(int, system, const char* command) {
  return ACCEL_NEXT(system)(command == nullptr ? nullptr
                                               : InRun(command).c_str());
}

ACCEL_INTERPOSE(FILE*, popen, const char* command, const char* mode) {
  return ACCEL_NEXT(popen)(InRun(command).c_str(), mode);
}

}  // namespace accel::internal
