// Runs one of the programs in programs/, or with no name lists them.
#include <iostream>

#include "accel/examples/hazards/gallery.h"

int main(int argc, char** argv) {
  const auto& programs = gallery::Programs();
  if (argc == 1) {
    for (const auto& [name, program] : programs) std::cout << name << "\n";
    return 0;
  }
  const bool well_formed =
      argc == 2 || (argc == 3 && std::string_view(argv[2]) == "--fixed");
  if (well_formed && programs.contains(argv[1]))
    return programs.at(argv[1])(argc - 1, argv + 1);
  std::cerr << "usage: hazards [NAME [--fixed]]\n";
  return 2;
}
