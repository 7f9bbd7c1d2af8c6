// Plain non-blocking copies in both directions, which are unsafe on MPS. With
// --install, one call makes them safe.
#include <iostream>

#include "ATen/core/Tensor.h"
#include "ATen/ops/ones.h"

#include "accel/device/accel.h"

int main(int argc, char** argv) {
  if (argc > 1 && std::string_view(argv[1]) == "--install" &&
      !accel::InstallCopyPolicy().ok())
    return 1;
  const at::Tensor on_device =
      at::ones({1024}).to(at::kMPS, /*non_blocking=*/true);
  const at::Tensor back = on_device.mul(2).to(at::kCPU, /*non_blocking=*/true);
  std::cout << back.sum().item() << "\n";
}
