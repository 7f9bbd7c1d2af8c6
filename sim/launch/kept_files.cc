#include "accel/sim/launch/kept_files.h"

#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <fstream>
#include <iostream>
#include <iterator>
#include <string>
#include <thread>
#include <vector>

#include "absl/strings/str_cat.h"

#include "accel/base/text.h"
#include "accel/sim/launch/kept_folder.h"
#include "accel/sim/launch/verdicts.h"

namespace accel::internal {
namespace {

namespace fs = std::filesystem;

bool IsTaken(const fs::path& path) {
  return fs::exists(fs::symlink_status(path));
}

bool IsPlainFile(const fs::path& path) {
  return fs::is_regular_file(fs::symlink_status(path));
}

bool AreAlike(const fs::path& kept, const fs::path& now) {
  if (fs::is_symlink(kept) && fs::is_symlink(now))
    return fs::read_symlink(kept) == fs::read_symlink(now);
  if (!IsPlainFile(kept) || !IsPlainFile(now)) return false;
  std::ifstream one(kept), other(now);
  using Bytes = std::istreambuf_iterator<char>;
  return fs::equivalent(kept, now) ||
         (fs::file_size(kept) == fs::file_size(now) &&
          std::equal(Bytes(one), Bytes(), Bytes(other), Bytes()));
}

fs::path FreeNameBeside(const fs::path& path) {
  fs::path name = path.string() + ".values-off";
  for (int number = 2; IsTaken(name); ++number)
    name = absl::StrCat(path.string(), ".values-off.", number);
  return name;
}

// Returns a line for the user, or nothing if the file is as it was.
std::string PutBack(const fs::path& kept, const fs::path& path) {
  std::error_code not_moved;
  if (AreAlike(kept, path)) {
    // The original has the owner and the other names.
    fs::rename(kept, path, not_moved);
    return "";
  }
  std::string line = Printable(path.string());
  // Another run with values off has put it back, so ours is that run's output.
  if (FileFacts now{};
      DescribeName(path, now) && IsOld(now) && !IsClaimed(path)) {
    const fs::path aside = FreeNameBeside(path);
    fs::copy(kept, aside, fs::copy_options::copy_symlinks);
    return absl::StrCat(line, ", by another; what this run found is ",
                        Printable(aside.filename().string()));
  }
  if (IsTaken(path)) {
    const fs::path aside = FreeNameBeside(path);
    // A file that is mounted into a container cannot be moved.
    if (fs::rename(path, aside, not_moved); not_moved) fs::copy(path, aside);
    absl::StrAppend(&line, "; the run's own is ",
                    Printable(aside.filename().string()));
  }
  fs::create_directories(path.parent_path());
  if (fs::rename(kept, path, not_moved); !not_moved) return line;
  fs::copy(kept, path,
           fs::is_symlink(kept) ? fs::copy_options::copy_symlinks
                                : fs::copy_options::overwrite_existing);
  if (IsPlainFile(kept)) fs::last_write_time(path, fs::last_write_time(kept));
  return line;
}

}  // namespace

// The copies are in sight, in case simulate is killed before it restores them.
KeptFiles::KeptFiles() {
  const int64_t start = std::chrono::nanoseconds(
                            std::chrono::system_clock::now().time_since_epoch())
                            .count();
  std::error_code unknown;
  folder_ =
      fs::canonical(access(".", W_OK) == 0 ? fs::path(".")
                                           : fs::temp_directory_path(unknown),
                    unknown) /
      absl::StrCat(".accel-kept-", start);
  setenv(kKeptFolderVariable, folder_.c_str(), 1);
  setenv(kStartVariable, std::to_string(start).c_str(), 1);
  // Files get their times from a clock that is up to 10 ms behind.
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
}

bool KeptFiles::Restore() const {
  // A process that is keeping a file holds the lock, and none starts after
  // this.
  GiveVerdict(Verdict::kOver);
  if (const int lock = open(folder_.c_str(), O_RDONLY | O_CLOEXEC); lock >= 0) {
    flock(lock, LOCK_EX);
    close(lock);
  }
  const fs::path root = KeptPathOf("");
  std::error_code absent;
  std::vector<fs::path> files;
  for (const auto& entry : fs::recursive_directory_iterator(root, absent)) {
    if (!fs::is_directory(entry.symlink_status())) files.push_back(entry);
  }
  std::ranges::sort(files);
  bool are_all_back = true;
  for (const fs::path& kept : files) {
    const fs::path path = "/" / kept.lexically_relative(root);
    try {
      if (const std::string line = PutBack(kept, path); !line.empty())
        std::cerr << "simulate: values were off, so this file was put back: "
                  << line << "\n";
    } catch (const fs::filesystem_error& error) {
      std::cerr << "simulate: cannot put back " << Printable(path.string())
                << ": " << error.code().message() << "; it is kept as "
                << Printable(kept.string()) << "\n";
      are_all_back = false;
    }
  }
  if (are_all_back) fs::remove_all(folder_, absent);
  return are_all_back;
}

}  // namespace accel::internal
