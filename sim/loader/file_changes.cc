// Takes the place of the C library's functions that can destroy a file, so that
// it is kept first. Each 64 form is the same function on a 64-bit system.
#include <fcntl.h>

#include <cstdarg>
#include <cstdio>
#include <cstring>

#include "accel/sim/shims/libc/next.h"
#include "accel/sim/loader/keep_file.h"

namespace accel::internal {
namespace {

using sim::internal::Next;

using OpenAt = int(int, const char*, int, ...);
using OpenStream = FILE*(const char*, const char*);
using ReopenStream = FILE*(const char*, const char*, FILE*);
using Resize = int(const char*, off64_t);
using ResizeOpen = int(int, off64_t);
using RenameWithFlags = int(int, const char*, int, const char*, unsigned);
using UnlinkAt = int(int, const char*, int);
using OnPath = int(const char*);

struct FileFunctions {
  OpenAt* openat = Next<OpenAt>("openat64");
  OpenStream* fopen = Next<OpenStream>("fopen64");
  ReopenStream* freopen = Next<ReopenStream>("freopen64");
  Resize* truncate = Next<Resize>("truncate64");
  ResizeOpen* ftruncate = Next<ResizeOpen>("ftruncate64");
  RenameWithFlags* renameat2 = Next<RenameWithFlags>("renameat2");
  UnlinkAt* unlinkat = Next<UnlinkAt>("unlinkat");
  OnPath* remove = Next<OnPath>("remove");
};

const FileFunctions& Libc() {
  static const FileFunctions functions;
  return functions;
}
__attribute__((constructor)) void FindFileFunctions() { Libc(); }

int KeepAndOpen(int folder, const char* path, int flags, mode_t mode) {
  return KeepBeforeOpening(folder, path, flags)
             ? Libc().openat(folder, path, flags, mode)
             : -1;
}

bool HasMode(int flags) {
  return (flags & O_CREAT) != 0 || (flags & O_TMPFILE) == O_TMPFILE;
}

bool KeepBeforeOpeningStream(const char* path, const char* mode) {
  if (*mode == 'w' && std::strchr(mode, 'x') == nullptr)
    return KeepBeforeOpening(AT_FDCWD, path, O_WRONLY | O_TRUNC);
  return *mode != 'r' || std::strchr(mode, '+') == nullptr ||
         KeepBeforeOpening(AT_FDCWD, path, O_RDWR);
}

}  // namespace

int Open(const char* path, int flags, ...) asm("open");
int Open64(const char* path, int flags, ...) asm("open64")
    __attribute__((alias("open")));
int Open(const char* path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  const mode_t mode = HasMode(flags) ? va_arg(rest, mode_t) : 0;
  va_end(rest);
  return KeepAndOpen(AT_FDCWD, path, flags, mode);
}

OpenAt Openat asm("openat");
OpenAt Openat64 asm("openat64") __attribute__((alias("openat")));
int Openat(int folder, const char* path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  const mode_t mode = HasMode(flags) ? va_arg(rest, mode_t) : 0;
  va_end(rest);
  return KeepAndOpen(folder, path, flags, mode);
}

// A program that is built with _FORTIFY_SOURCE calls these two.
int CheckedOpen(const char* path, int flags) asm("__open_2");
int CheckedOpen64(const char* path, int flags) asm("__open64_2")
    __attribute__((alias("__open_2")));
int CheckedOpen(const char* path, int flags) {
  return KeepAndOpen(AT_FDCWD, path, flags, 0);
}

int CheckedOpenat(int folder, const char* path, int flags) asm("__openat_2");
int CheckedOpenat64(int folder, const char* path, int flags) asm("__openat64_2")
    __attribute__((alias("__openat_2")));
int CheckedOpenat(int folder, const char* path, int flags) {
  return KeepAndOpen(folder, path, flags, 0);
}

int Creat(const char* path, mode_t mode) asm("creat");
int Creat64(const char* path, mode_t mode) asm("creat64")
    __attribute__((alias("creat")));
int Creat(const char* path, mode_t mode) {
  return KeepAndOpen(AT_FDCWD, path, O_WRONLY | O_CREAT | O_TRUNC, mode);
}

OpenStream Fopen asm("fopen");
OpenStream Fopen64 asm("fopen64") __attribute__((alias("fopen")));
FILE* Fopen(const char* path, const char* mode) {
  return KeepBeforeOpeningStream(path, mode) ? Libc().fopen(path, mode)
                                             : nullptr;
}

ReopenStream Freopen asm("freopen");
ReopenStream Freopen64 asm("freopen64") __attribute__((alias("freopen")));
FILE* Freopen(const char* path, const char* mode, FILE* stream) {
  return KeepBeforeOpeningStream(path, mode)
             ? Libc().freopen(path, mode, stream)
             : nullptr;
}

Resize Truncate asm("truncate");
Resize Truncate64 asm("truncate64") __attribute__((alias("truncate")));
int Truncate(const char* path, off64_t bytes) {
  return KeepBeforeOpening(AT_FDCWD, path, O_RDWR)
             ? Libc().truncate(path, bytes)
             : -1;
}

ResizeOpen Ftruncate asm("ftruncate");
ResizeOpen Ftruncate64 asm("ftruncate64") __attribute__((alias("ftruncate")));
int Ftruncate(int file, off64_t bytes) {
  return KeepBeforeResizing(file) ? Libc().ftruncate(file, bytes) : -1;
}

RenameWithFlags Renameat2 asm("renameat2");
int Renameat2(int from_folder, const char* from, int to_folder, const char* to,
              unsigned flags) {
  if (!KeepBeforeUnlinking(from_folder, from) ||
      ((flags & RENAME_NOREPLACE) == 0 &&
       !KeepBeforeUnlinking(to_folder, to)) ||
      Libc().renameat2(from_folder, from, to_folder, to, flags) != 0)
    return -1;
  NoteMovedTo(to_folder, to);
  if ((flags & RENAME_EXCHANGE) != 0) NoteMovedTo(from_folder, from);
  return 0;
}

int Renameat(int from_folder, const char* from, int to_folder,
             const char* to) asm("renameat");
int Renameat(int from_folder, const char* from, int to_folder, const char* to) {
  return Renameat2(from_folder, from, to_folder, to, 0);
}

int Rename(const char* from, const char* to) asm("rename");
int Rename(const char* from, const char* to) {
  return Renameat2(AT_FDCWD, from, AT_FDCWD, to, 0);
}

UnlinkAt Unlinkat asm("unlinkat");
int Unlinkat(int folder, const char* path, int flags) {
  return flags == AT_REMOVEDIR || KeepBeforeUnlinking(folder, path)
             ? Libc().unlinkat(folder, path, flags)
             : -1;
}

OnPath Unlink asm("unlink");
int Unlink(const char* path) { return Unlinkat(AT_FDCWD, path, 0); }

OnPath Remove asm("remove");
int Remove(const char* path) {
  return KeepBeforeUnlinking(AT_FDCWD, path) ? Libc().remove(path) : -1;
}

}  // namespace accel::internal
