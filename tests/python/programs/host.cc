// `host LIBRARY [--fixed]` calls the library's run(). It knows nothing of
// LibTorch, unless it was linked to that library too.
#include <dlfcn.h>

#include <cstdio>

int main(int argc, char** argv) {
  void* const library = dlopen(argv[1], RTLD_NOW);
  if (library == nullptr) {
    std::fputs(dlerror(), stderr);
    return 2;
  }
  return reinterpret_cast<int (*)(bool)>(dlsym(library, "run"))(argc > 2);
}
