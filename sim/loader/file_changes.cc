// Takes the place of the C library's functions that can destroy a file, so that
// it is kept first. Each 64 form is the same function on a 64-bit system.
#include <fcntl.h>

#include <cstdarg>
#include <cstdio>
#include <cstring>

#include "accel/sim/loader/keep_file.h"
#include "accel/sim/shims/libc/interpose.h"

namespace accel::internal {
namespace {

int KeepAndOpen(int folder, const char* path, int flags, mode_t mode);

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

ACCEL_INTERPOSE(int, openat, int folder, const char* path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  const mode_t mode = HasMode(flags) ? va_arg(rest, mode_t) : 0;
  va_end(rest);
  return KeepAndOpen(folder, path, flags, mode);
}
ACCEL_ALIAS(openat64, openat);

ACCEL_INTERPOSE(int, open, const char* path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  const mode_t mode = HasMode(flags) ? va_arg(rest, mode_t) : 0;
  va_end(rest);
  return KeepAndOpen(AT_FDCWD, path, flags, mode);
}
ACCEL_ALIAS(open64, open);

// A program that is built with _FORTIFY_SOURCE calls these two.
ACCEL_INTERPOSE(int, __open_2, const char* path, int flags) {
  return KeepAndOpen(AT_FDCWD, path, flags, 0);
}
ACCEL_ALIAS(__open64_2, __open_2);

ACCEL_INTERPOSE(int, __openat_2, int folder, const char* path, int flags) {
  return KeepAndOpen(folder, path, flags, 0);
}
ACCEL_ALIAS(__openat64_2, __openat_2);

ACCEL_INTERPOSE(int, creat, const char* path, mode_t mode) {
  return KeepAndOpen(AT_FDCWD, path, O_WRONLY | O_CREAT | O_TRUNC, mode);
}
ACCEL_ALIAS(creat64, creat);

ACCEL_INTERPOSE(FILE*, fopen, const char* path, const char* mode) {
  return KeepBeforeOpeningStream(path, mode) ? ACCEL_NEXT(fopen)(path, mode)
                                             : nullptr;
}
ACCEL_ALIAS(fopen64, fopen);

ACCEL_INTERPOSE(FILE*, freopen, const char* path, const char* mode,
                FILE* stream) {
  return KeepBeforeOpeningStream(path, mode)
             ? ACCEL_NEXT(freopen)(path, mode, stream)
             : nullptr;
}
ACCEL_ALIAS(freopen64, freopen);

ACCEL_INTERPOSE(int, truncate, const char* path, off64_t bytes) {
  return KeepBeforeOpening(AT_FDCWD, path, O_RDWR)
             ? ACCEL_NEXT(truncate)(path, bytes)
             : -1;
}
ACCEL_ALIAS(truncate64, truncate);

ACCEL_INTERPOSE(int, ftruncate, int file, off64_t bytes) {
  return KeepBeforeResizing(file) ? ACCEL_NEXT(ftruncate)(file, bytes) : -1;
}
ACCEL_ALIAS(ftruncate64, ftruncate);

ACCEL_INTERPOSE(int, renameat2, int from_folder, const char* from,
                int to_folder, const char* to, unsigned flags) {
  if (!KeepBeforeUnlinking(from_folder, from) ||
      ((flags & RENAME_NOREPLACE) == 0 &&
       !KeepBeforeUnlinking(to_folder, to)) ||
      ACCEL_NEXT(renameat2)(from_folder, from, to_folder, to, flags) != 0)
    return -1;
  NoteMovedTo(to_folder, to);
  if ((flags & RENAME_EXCHANGE) != 0) NoteMovedTo(from_folder, from);
  return 0;
}

ACCEL_INTERPOSE(int, renameat, int from_folder, const char* from, int to_folder,
                const char* to) {
  return ACCEL_OURS(renameat2)(from_folder, from, to_folder, to, 0);
}

ACCEL_INTERPOSE(int, rename, const char* from, const char* to) {
  return ACCEL_OURS(renameat2)(AT_FDCWD, from, AT_FDCWD, to, 0);
}

ACCEL_INTERPOSE(int, unlinkat, int folder, const char* path, int flags) {
  return flags == AT_REMOVEDIR || KeepBeforeUnlinking(folder, path)
             ? ACCEL_NEXT(unlinkat)(folder, path, flags)
             : -1;
}

ACCEL_INTERPOSE(int, unlink, const char* path) {
  return ACCEL_OURS(unlinkat)(AT_FDCWD, path, 0);
}

ACCEL_INTERPOSE(int, remove, const char* path) {
  return KeepBeforeUnlinking(AT_FDCWD, path) ? ACCEL_NEXT(remove)(path) : -1;
}

namespace {

int KeepAndOpen(int folder, const char* path, int flags, mode_t mode) {
  return KeepBeforeOpening(folder, path, flags)
             ? ACCEL_NEXT(openat)(folder, path, flags, mode)
             : -1;
}

}  // namespace
}  // namespace accel::internal
