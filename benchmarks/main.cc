#include <iostream>

#include "benchmark/benchmark.h"

int main(int argc, char** argv) {
#ifndef __OPTIMIZE__
  std::cerr << "This build is not optimised; add -c opt for real figures.\n";
#endif
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 2;
  benchmark::RunSpecifiedBenchmarks();
  benchmark::Shutdown();
}
