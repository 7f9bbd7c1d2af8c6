// Preloaded into every process under `simulate`, shells and launchers included.
// It needs no LibTorch, and loads the simulator only where it finds the right
// one.
#include <dlfcn.h>

#include <map>
#include <string>

#include "torch/headeronly/version.h"

#include "accel/sim/launch/news.h"

namespace accel::internal {
namespace {

using BuildOptions = const std::map<std::string, std::string>&();

__attribute__((constructor)) void LoadSimulator() {
  void* libtorch = dlopen("libtorch_cpu.so", RTLD_LAZY | RTLD_NOLOAD);
  if (libtorch == nullptr || std::getenv(kSpecVariable) == nullptr) return;

  // caffe2::GetBuildOptions().
  auto* options = reinterpret_cast<BuildOptions*>(
      dlsym(libtorch, "_ZN6caffe215GetBuildOptionsB5cxx11Ev"));
  const std::string found =
      options != nullptr && options().contains("TORCH_VERSION")
          ? options().at("TORCH_VERSION")
          : "of an older release";
  if (found.substr(0, found.find_first_not_of("0123456789.")) !=
      TORCH_VERSION) {
    Refuse(("the program runs on LibTorch " + found +
            ", but this simulator was built for " TORCH_VERSION
            "; rebuild it with LIBTORCH_ROOT set to the program's LibTorch")
               .c_str());
  }
  Dl_info self{};
  dladdr(reinterpret_cast<void*>(&LoadSimulator), &self);
  const std::string path = self.dli_fname;
  if (dlopen(
          (path.substr(0, path.rfind('/')) + "/libaccel_simulator.so").c_str(),
          RTLD_NOW | RTLD_GLOBAL) == nullptr)
    Refuse(dlerror());
  reinterpret_cast<void (*)()>(dlsym(RTLD_DEFAULT, "accel_simulator_start"))();
}

}  // namespace
}  // namespace accel::internal
