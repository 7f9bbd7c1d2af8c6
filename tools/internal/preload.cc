// Preloaded into every process under `simulate`, shells and launchers included.
// It needs no LibTorch, and loads the simulator only where it finds the right
// one.
#include <dlfcn.h>

#include <map>
#include <string>

#include "torch/headeronly/version.h"

#include "accel/sim/launch/verdict_file.h"

namespace accel::internal {
namespace {

using BuildOptions = const std::map<std::string, std::string>&();

__attribute__((constructor)) void LoadSimulator() {
  void* libtorch = dlopen("libtorch_cpu.so", RTLD_LAZY | RTLD_NOLOAD);
  if (libtorch == nullptr || std::getenv(kSettingsVariable) == nullptr) return;

  // This library was loaded through a link in the run's folder.
  Dl_info self{};
  dladdr(reinterpret_cast<void*>(&LoadSimulator), &self);
  const std::string path = self.dli_fname;
  const std::string folder = path.substr(0, path.rfind('/'));
  const VerdictFile verdicts(folder);

  // caffe2::GetBuildOptions().
  auto* options = reinterpret_cast<BuildOptions*>(
      dlsym(libtorch, "_ZN6caffe215GetBuildOptionsB5cxx11Ev"));
  const std::string found =
      options != nullptr && options().contains("TORCH_VERSION")
          ? options().at("TORCH_VERSION")
          : "of an older release";
  if (found.substr(0, found.find_first_not_of("0123456789.")) !=
      TORCH_VERSION) {
    verdicts.Refuse(
        "the program runs on LibTorch " + found +
        ", but this simulator was built for " TORCH_VERSION
        "; rebuild it with LIBTORCH_ROOT set to the program's LibTorch");
  }
  void* simulator = dlopen((folder + "/" + kSimulatorLibrary).c_str(),
                           RTLD_NOW | RTLD_GLOBAL);
  if (simulator == nullptr) verdicts.Refuse(dlerror());
  reinterpret_cast<void (*)(const char*)>(
      dlsym(simulator, "accel_simulator_start"))(folder.c_str());
}

}  // namespace
}  // namespace accel::internal
