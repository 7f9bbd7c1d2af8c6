#include <dlfcn.h>
#include <link.h>

#include <cstdio>
#include <string>

#include "accel/sim/launch/protocol.h"
#include "accel/sim/loader/front_end_files.h"
#include "accel/sim/loader/run_environment.h"

namespace accel::internal {

// accel-simulate names its own Python. front_ends.py prints the library's path,
// or else why there is none.
FrontEndFile FindFrontEnd(const std::string& library_folder, const char* name,
                          void* libtorch) {
  const link_map* loaded = nullptr;
  dlinfo(libtorch, RTLD_DI_LINKMAP, static_cast<void*>(&loaded));
  const std::string command = "exec \"$ACCEL_SIM_PYTHON\" -I -S" +
                              ShellWord(library_folder + "/../front_ends.py") +
                              ShellWord(name) + ShellWord(loaded->l_name);
  std::string answer;
  // NOLINTNEXTLINE(bugprone-command-processor): each word is quoted.
  if (std::FILE* const pipe = popen(command.c_str(), "re")) {
    for (int byte = 0; (byte = std::fgetc(pipe)) != EOF;)
      answer += static_cast<char>(byte);
    pclose(pipe);
  }
  if (answer.starts_with('/')) {
    // This brings in the package's Abseil, which the front end has no path to.
    dlopen((library_folder + "/" + kCudaLibrary).c_str(), RTLD_NOW);
    // A manylinux wheel may name none of torch's libraries, so the front end
    // takes their symbols from the global scope.
    dlopen(std::string_view(name) == kC10CudaLibrary ? "libtorch_cuda.so"
                                                     : "libtorch_cpu.so",
           RTLD_LAZY | RTLD_NOLOAD | RTLD_GLOBAL);
    return {.path = answer};
  }
  return {.why_not =
              answer.empty() ? "could not compile the simulator" : answer};
}

bool MayRunUnserved() { return false; }

}  // namespace accel::internal
