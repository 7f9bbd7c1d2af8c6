// Runs one of the gallery's programs, or with no name lists them.
#include <iostream>

#include "accel/examples/hazards/gallery.h"

int main(int argc, char** argv) {
  const bool fixed = argc == 3 && std::string_view(argv[2]) == "--fixed";
  for (const gallery::Program& program : gallery::Programs()) {
    if (argc == 1)
      std::cout << program.name << " " << program.machine << " "
                << program.hazard << "\n";
    if (argc != (fixed ? 3 : 2) || program.name != argv[1]) continue;
    program.run(fixed);
    return 0;
  }
  if (argc == 1) return 0;
  std::cerr << "usage: hazards [NAME [--fixed]]\n";
  return 2;
}
