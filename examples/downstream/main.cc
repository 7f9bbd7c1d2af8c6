#include <iostream>

#include "ATen/ops/arange.h"
#include "stream/stream.h"

int main() {
  const absl::StatusOr<accel::Device> device = accel::BestDevice();
  const absl::StatusOr<float> mean =
      device.ok() ? StreamedMean(at::arange(101.0).split(10), *device)
                  : device.status();
  if (!mean.ok()) {
    std::cerr << mean.status() << "\n";
    return 1;
  }
  std::cout << "the mean on " << *device << " is " << *mean << "\n";
}
