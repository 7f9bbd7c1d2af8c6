// Takes the place of the C library's functions that start a program, so that a
// child stays simulated whatever environment it is given.
#include <alloca.h>
#include <spawn.h>
#include <unistd.h>

#include <cstdarg>
#include <cstdio>
#include <string>

#include "accel/sim/shims/libc/next.h"
#include "accel/sim/loader/run_environment.h"

namespace accel::internal {
namespace {

using sim::internal::Next;

using Words = char* const*;
using Exec = int(const char*, Words, Words);
using ExecFile = int(int, Words, Words);
using ExecAt = int(int, const char*, Words, Words, int);
using Spawn = int(pid_t*, const char*, const posix_spawn_file_actions_t*,
                  const posix_spawnattr_t*, Words, Words);
using RunShell = int(const char*);
using OpenShell = FILE*(const char*, const char*);

struct ExecFunctions {
  Exec* execve = Next<Exec>("execve");
  Exec* execvpe = Next<Exec>("execvpe");
  ExecFile* fexecve = Next<ExecFile>("fexecve");
  ExecAt* execveat = Next<ExecAt>("execveat");
  Spawn* posix_spawn = Next<Spawn>("posix_spawn");
  Spawn* posix_spawnp = Next<Spawn>("posix_spawnp");
  RunShell* system = Next<RunShell>("system");
  OpenShell* popen = Next<OpenShell>("popen");
};

const ExecFunctions& Libc() {
  static const ExecFunctions functions;
  return functions;
}
__attribute__((constructor)) void FindExecFunctions() { Libc(); }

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

Exec Execve asm("execve");
int Execve(const char* path, Words words, Words given) {
  return InRun(given, [&](Words environment) {
    return Libc().execve(path, words, environment);
  });
}

Exec Execvpe asm("execvpe");
int Execvpe(const char* name, Words words, Words given) {
  return InRun(given, [&](Words environment) {
    return Libc().execvpe(name, words, environment);
  });
}

ExecFile Fexecve asm("fexecve");
int Fexecve(int file, Words words, Words given) {
  return InRun(given, [&](Words environment) {
    return Libc().fexecve(file, words, environment);
  });
}

ExecAt Execveat asm("execveat");
int Execveat(int folder, const char* path, Words words, Words given,
             int flags) {
  return InRun(given, [&](Words environment) {
    return Libc().execveat(folder, path, words, environment, flags);
  });
}

int Execv(const char* path, Words words) asm("execv");
int Execv(const char* path, Words words) {
  return Execve(path, words, environ);
}

int Execvp(const char* name, Words words) asm("execvp");
int Execvp(const char* name, Words words) {
  return Execvpe(name, words, environ);
}

int Execl(const char* path, const char* first, ...) asm("execl");
int Execl(const char* path, const char* first, ...) {
  va_list rest;
  va_start(rest, first);
  const int result =
      ExecListed(Execve, path, first, rest, Ending::kWithArguments);
  va_end(rest);
  return result;
}

int Execlp(const char* name, const char* first, ...) asm("execlp");
int Execlp(const char* name, const char* first, ...) {
  va_list rest;
  va_start(rest, first);
  const int result =
      ExecListed(Execvpe, name, first, rest, Ending::kWithArguments);
  va_end(rest);
  return result;
}

int Execle(const char* path, const char* first, ...) asm("execle");
int Execle(const char* path, const char* first, ...) {
  va_list rest;
  va_start(rest, first);
  const int result =
      ExecListed(Execve, path, first, rest, Ending::kWithEnvironment);
  va_end(rest);
  return result;
}

Spawn PosixSpawn asm("posix_spawn");
int PosixSpawn(pid_t* child, const char* path,
               const posix_spawn_file_actions_t* actions,
               const posix_spawnattr_t* attributes, Words words, Words given) {
  return InRun(given, [&](Words environment) {
    return Libc().posix_spawn(child, path, actions, attributes, words,
                              environment);
  });
}

Spawn PosixSpawnp asm("posix_spawnp");
int PosixSpawnp(pid_t* child, const char* name,
                const posix_spawn_file_actions_t* actions,
                const posix_spawnattr_t* attributes, Words words, Words given) {
  return InRun(given, [&](Words environment) {
    return Libc().posix_spawnp(child, name, actions, attributes, words,
                               environment);
  });
}

RunShell System asm("system");
int System(const char* command) {
  return Libc().system(command == nullptr ? nullptr : InRun(command).c_str());
}

OpenShell Popen asm("popen");
FILE* Popen(const char* command, const char* mode) {
  return Libc().popen(InRun(command).c_str(), mode);
}

}  // namespace accel::internal
