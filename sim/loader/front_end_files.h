// Where the preloaded library gets a front end from. Bazel builds the front
// ends beforehand, and the pip package compiles them for the program's
// LibTorch.
#pragma once

#include <string>

namespace accel::internal {

struct FrontEndFile {
  // Empty if there is none.
  std::string path;
  std::string why_not;
};

// `libtorch` is the loader's handle of the program's libtorch_cpu.so.
FrontEndFile FindFrontEnd(const std::string& library_folder, const char* name,
                          void* libtorch);

// Whether a process that loads a LibTorch which cannot be served may still run,
// with no devices. `simulate` lets it, since it may only be launching C++
// programs, as torchrun can. accel-simulate is for Python, and stops it at
// once.
bool MayRunUnserved();

}  // namespace accel::internal
