#include "accel/sim/loader/keep_file.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>
#include <string_view>

#include "accel/sim/launch/kept_folder.h"
#include "accel/sim/launch/verdicts.h"

namespace accel::internal {
namespace {

// Our own calls come back through the functions that ask us.
constinit thread_local bool is_keeping = false;

class File {
 public:
  File(const std::string& path, int flags)
      : descriptor_(open(path.c_str(), flags | O_CLOEXEC, 0600)) {}
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File() {
    if (descriptor_ >= 0) close(descriptor_);
  }

  int get() const { return descriptor_; }

 private:
  const int descriptor_;
};

bool IsWorthKeeping(std::string_view path) {
  const auto starts = [path](const char* part) {
    return path.starts_with(part);
  };
  const auto holds = [path](const char* part) {
    return path.find(part) != std::string_view::npos;
  };
  return !path.empty() &&
         std::ranges::none_of(
             std::array{"/proc/", "/sys/", "/dev/std", "/dev/fd/"}, starts) &&
         std::ranges::none_of(
             std::array{"/__pycache__/", "/.pytest_cache/", "/libaccel_"},
             holds);
}

// With no links in it. Empty if it leads nowhere.
std::string RealPath(int folder, const std::string& path) {
  const std::string whole =
      folder == AT_FDCWD || path.starts_with('/')
          ? path
          : "/proc/self/fd/" + std::to_string(folder) + "/" + path;
  char real[PATH_MAX];
  return realpath(whole.c_str(), real) != nullptr ? real : "";
}

// The last part stays as it is, even if it is a link.
std::string RealPathOfName(int folder, std::string path) {
  while (path.size() > 1 && path.ends_with('/')) path.pop_back();
  const size_t name = path.rfind('/') + 1;
  const std::string parent = RealPath(folder, path.substr(0, name) + ".");
  return (parent == "/" ? "" : parent) + "/" + path.substr(name);
}

void MakeFoldersAbove(const std::string& path) {
  for (size_t end = 0; (end = path.find('/', end + 1)) != std::string::npos;)
    mkdir(path.substr(0, end).c_str(), 0700);
}

enum class Bytes { kAll, kNone };

bool Copy(const std::string& from, const FileFacts& facts,
          const std::string& to, Bytes bytes) {
  if (S_ISLNK(facts.stx_mode)) {
    char target[PATH_MAX] = {};
    return readlink(from.c_str(), target, sizeof(target) - 1) > 0 &&
           symlink(target, to.c_str()) == 0;
  }
  const File source(from, O_RDONLY), copy(to, O_WRONLY | O_CREAT);
  if (source.get() < 0 || copy.get() < 0) return false;
  for (ssize_t sent = 1; bytes == Bytes::kAll && sent != 0;) {
    sent = sendfile(copy.get(), source.get(), nullptr, size_t{1} << 30);
    if (sent < 0 && errno != EINTR) return false;
  }
  fchmod(copy.get(), facts.stx_mode);
  const timespec times[] = {{0, UTIME_OMIT},
                            {facts.stx_mtime.tv_sec, facts.stx_mtime.tv_nsec}};
  futimens(copy.get(), times);
  return true;
}

// The copy appears whole or not at all.
bool CopyOver(const std::string& from, const FileFacts& facts,
              const std::string& to, Bytes bytes) {
  const std::string draft =
      to.substr(0, to.rfind('/')) + "/.accel-draft-" + std::to_string(getpid());
  if (Copy(from, facts, draft, bytes) && rename(draft.c_str(), to.c_str()) == 0)
    return true;
  const int error = errno;
  unlink(draft.c_str());
  errno = error;
  return false;
}

void Claim(const std::string& path) {
  MakeFoldersAbove(ClaimOn(path));
  const File claim(ClaimOn(path), O_WRONLY | O_CREAT);
}

bool Forbid(const std::string& path, const std::string& why, int error) {
  GiveVerdict(Verdict::kFailure, "values are off, and " + path +
                                     " may not be changed, since " + why);
  errno = error;
  return false;
}

// What is about to happen to a file.
enum class Change { kOfName, kEmptying, kRewriting, kResizingWhileOpen };

// A second name is enough to keep a file, since the program gets a copy to
// write to. Only one that is open already must itself be copied.
bool SetAside(const std::string& path, const FileFacts& facts, Change change,
              bool is_kept) {
  const std::string kept = KeptPathOf(path);
  if (change == Change::kResizingWhileOpen)
    return CopyOver(path, facts, kept, Bytes::kAll);
  return is_kept || link(path.c_str(), kept.c_str()) == 0 ||
         CopyOver(path, facts, kept, Bytes::kAll);
}

bool Keep(const std::string& path, Change change) {
  if (!IsWorthKeeping(path)) return true;
  if (IsRunOver()) return Forbid(path, "the run has ended", EBUSY);
  MakeFoldersAbove(KeptPathOf(path));
  // The run's other processes must not change the file meanwhile.
  const File lock(RunVariable(kKeptFolderVariable), O_RDONLY);
  flock(lock.get(), LOCK_EX);
  if (IsRunOver()) return Forbid(path, "the run has ended", EBUSY);
  FileFacts facts{}, kept{};
  if (!DescribeName(path, facts) || !IsOld(facts)) return true;
  const bool is_claimed = IsClaimed(path);
  const bool is_kept = DescribeName(KeptPathOf(path), kept);
  if (!is_claimed && is_kept &&
      (kept.stx_size != facts.stx_size ||
       kept.stx_mtime.tv_sec != facts.stx_mtime.tv_sec))
    return Forbid(path, "something outside this run has replaced it", EBUSY);
  // An empty file has nothing to lose by being written to.
  const bool is_empty = facts.stx_size == 0 && change != Change::kOfName;
  const bool needs_copy =
      (change == Change::kEmptying || change == Change::kRewriting) &&
      !is_empty && (!is_claimed || facts.stx_nlink > 1);
  if ((!is_claimed && !is_empty && !SetAside(path, facts, change, is_kept)) ||
      (needs_copy &&
       !CopyOver(path, facts, path,
                 change == Change::kEmptying ? Bytes::kNone : Bytes::kAll)))
    return Forbid(path,
                  std::string("it cannot be copied: ") + std::strerror(errno),
                  errno);
  // The program's copy is new, even where only the last write is recorded.
  if (needs_copy) utimensat(AT_FDCWD, path.c_str(), nullptr, 0);
  if (is_empty || change == Change::kResizingWhileOpen) Claim(path);
  return true;
}

// `visit` takes each entry's path and facts, and returns whether to go on.
template <typename Visit>
bool ForEachEntry(const std::string& folder, Visit visit) {
  DIR* const entries = opendir(folder.c_str());
  if (entries == nullptr) return true;
  bool goes_on = true;
  for (const dirent* entry; goes_on && (entry = readdir(entries)) != nullptr;) {
    const std::string_view name = entry->d_name;
    const std::string path = folder + "/" + entry->d_name;
    FileFacts facts{};
    if (name != "." && name != ".." && DescribeName(path, facts))
      goes_on = visit(path, facts);
  }
  closedir(entries);
  return goes_on;
}

bool KeepTree(const std::string& path, const FileFacts& facts) {
  if (path.starts_with(RunVariable(kKeptFolderVariable))) {
    errno = EBUSY;
    return false;
  }
  if (S_ISDIR(facts.stx_mode)) return ForEachEntry(path, KeepTree);
  return (!S_ISREG(facts.stx_mode) && !S_ISLNK(facts.stx_mode)) ||
         !IsOld(facts) || Keep(path, Change::kOfName);
}

// safetensors writes .tmpXXXXXX, and renames that by a system call of its own.
// So each file of its format in that folder may be the one to be replaced.
bool KeepSafetensorsBeside(int folder, const char* temporary) {
  const std::string path = RealPathOfName(folder, temporary);
  const size_t slash = path.rfind('/');
  if (!path.substr(slash).starts_with("/.tmp")) return true;
  return ForEachEntry(path.substr(0, slash), [](const std::string& other,
                                                const FileFacts& facts) {
    if (!S_ISREG(facts.stx_mode) && !S_ISLNK(facts.stx_mode)) return true;
    char first_of_header = 0;
    const bool has_format =
        other.ends_with(".safetensors") ||
        (pread(File(other, O_RDONLY | O_NONBLOCK).get(), &first_of_header, 1,
               sizeof(uint64_t)) == 1 &&
         first_of_header == '{');
    return !has_format || !IsOld(facts) || Keep(other, Change::kOfName);
  });
}

template <typename Work>
bool IfValuesAreOff(const char* path, Work work) {
  if (is_keeping || path == nullptr ||
      RunVariable(kKeptFolderVariable) == nullptr || !IsWorthKeeping(path))
    return true;
  const int saved_errno = errno;
  is_keeping = true;
  const bool is_kept = work();
  is_keeping = false;
  if (is_kept) errno = saved_errno;
  return is_kept;
}

}  // namespace

bool KeepBeforeOpening(int folder, const char* path, int flags) {
  const bool spares_bytes =
      (flags & O_TRUNC) == 0 &&
      ((flags & O_ACCMODE) == O_RDONLY || (flags & O_APPEND) != 0);
  return spares_bytes || IfValuesAreOff(path, [&] {
           if ((flags & O_EXCL) != 0)
             return KeepSafetensorsBeside(folder, path);
           FileFacts facts{};
           return !Describe(folder, path, 0, facts) ||
                  !S_ISREG(facts.stx_mode) || !IsOld(facts) ||
                  faccessat(folder, path, W_OK, AT_EACCESS) != 0 ||
                  Keep(RealPath(folder, path), (flags & O_TRUNC) != 0
                                                   ? Change::kEmptying
                                                   : Change::kRewriting);
         });
}

// Such a file was opened for appending, or before the run.
bool KeepBeforeResizing(int file) {
  return IfValuesAreOff(".", [&] {
    FileFacts facts{};
    return !Describe(file, "", AT_EMPTY_PATH, facts) ||
           !S_ISREG(facts.stx_mode) || !IsOld(facts) ||
           Keep(RealPath(AT_FDCWD, "/proc/self/fd/" + std::to_string(file)),
                Change::kResizingWhileOpen);
  });
}

void NoteMovedTo(int folder, const char* path) {
  IfValuesAreOff(path, [&] {
    FileFacts facts{};
    if (Describe(folder, path, AT_SYMLINK_NOFOLLOW, facts) &&
        (S_ISDIR(facts.stx_mode) || IsOld(facts)) && !IsRunOver())
      Claim(RealPathOfName(folder, path));
    return true;
  });
}

bool KeepBeforeUnlinking(int folder, const char* path) {
  return IfValuesAreOff(path, [&] {
    FileFacts facts{};
    return !Describe(folder, path, AT_SYMLINK_NOFOLLOW, facts) ||
           KeepTree(RealPathOfName(folder, path), facts);
  });
}

}  // namespace accel::internal
