// simulate's side of keeping the files that a run with values off would
// destroy. See kKeptFolderVariable.
#pragma once

#include <filesystem>

namespace accel::internal {

class KeptFiles {
 public:
  // Tells the run's processes, through the environment, to keep what exists
  // now.
  KeptFiles();

  // Puts back each file that the run changed or removed, and says so on
  // standard error. What the run wrote in its place gets another name. Returns
  // whether all are back.
  bool Restore() const;

 private:
  std::filesystem::path folder_;
};

}  // namespace accel::internal
