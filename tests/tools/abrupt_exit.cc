// Races through a raw pointer, and exits at once without running exit handlers.
#include <unistd.h>

#include "ATen/core/Tensor.h"
#include "ATen/ops/ones.h"

int main() {
  const at::Tensor batch = at::ones({4}).pin_memory();
  volatile float* values = batch.data_ptr<float>();
  batch.to(at::kCUDA, /*non_blocking=*/true);
  // A user's folder may well have the same name as the simulator's own.
#line 7 "sim/machine/robot.cc"
  values[0] = 2;
  _exit(0);
}
