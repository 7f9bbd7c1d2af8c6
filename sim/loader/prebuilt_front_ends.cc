#include <dlfcn.h>

#include <map>
#include <string>

#include "torch/headeronly/version.h"

#include "accel/sim/loader/front_end_files.h"

namespace accel::internal {

FrontEndFile FindFrontEnd(const std::string& library_folder, const char* name,
                          void* libtorch) {
  // caffe2::GetBuildOptions().
  auto* options =
      reinterpret_cast<const std::map<std::string, std::string>& (*)()>(
          dlsym(libtorch, "_ZN6caffe215GetBuildOptionsB5cxx11Ev"));
  const std::string found =
      options != nullptr && options().contains("TORCH_VERSION")
          ? options().at("TORCH_VERSION")
          : "of an older release";
  if (found.substr(0, found.find_first_not_of("0123456789.")) == TORCH_VERSION)
    return {.path = library_folder + "/" + name};
  return {.why_not = "the program runs on LibTorch " + found +
                     ", but this simulator was built for " TORCH_VERSION
                     "; rebuild it with LIBTORCH_ROOT set to the program's "
                     "LibTorch, or use accel-simulate"};
}

bool MayRunUnserved() { return true; }

}  // namespace accel::internal
