#pragma once

#include <vector>

#include "ATen/core/Tensor.h"
#include "absl/status/statusor.h"

#include "accel/device/accel.h"

// The mean of all batches, computed on `device` while the next batch uploads.
absl::StatusOr<float> StreamedMean(const std::vector<at::Tensor>& batches,
                                   accel::Device device);
