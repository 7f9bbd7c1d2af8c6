// All of accel. Depend on //device:accel.
//
//   accel::Device device = accel::BestDevice().value();
//   torch::Tensor x = accel::To(torch::ones({3}), device).value();
//
// Functions that take a Registry use the process's own unless given another.
// They are thread-safe, return failures as statuses, and block only where they
// say so. Include LibTorch's headers yourself to use tensors.
#pragma once

// IWYU pragma: begin_exports
#include "accel/backends/default_registry.h"
#include "accel/backends/vendor.h"
#include "accel/device/facade/devices.h"
#include "accel/device/facade/memory.h"
#include "accel/device/facade/streams.h"
#include "accel/device/facade/tensors.h"
#include "accel/device/spec.h"
#include "accel/device/torch/convert.h"
#include "accel/device/torch/errors.h"
#include "accel/device/torch/libtorch.h"
#include "accel/stream/copy_policy.h"
#include "accel/stream/emulation.h"
// IWYU pragma: end_exports
