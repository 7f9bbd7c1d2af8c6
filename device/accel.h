// All of accel. Depend on //device:accel.
//
//   accel::Device device = accel::BestDevice().value();
//   torch::Tensor x = accel::To(torch::ones({3}), device).value();
//
// Functions that take a Registry use the process's own unless given another.
// They are thread-safe, return failures as statuses, and block only where they
// say so. Include LibTorch's headers yourself to use tensors.
#pragma once

#include "accel/api/api.h"  // IWYU pragma: export
