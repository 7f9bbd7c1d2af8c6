#include <dlfcn.h>

#include <cstdio>

int main(int /*argc*/, char** argv) {
  if (dlopen(argv[1], RTLD_NOW) != nullptr) return 0;
  std::fputs(dlerror(), stderr);
  return 1;
}
