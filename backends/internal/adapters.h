// The built-in back ends, and the shared code that they are made of.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "accel/backends/vendor.h"
#include "accel/stream/backend.h"

namespace accel::internal {

Backend CpuBackend();
Vendor CudaVendor();
Vendor RocmVendor();
Vendor XpuVendor();
Vendor MpsVendor();
Vendor MluVendor(const Environment& environment);
Vendor MusaVendor(const Environment& environment);

// Whether LibTorch's "cuda" is ROCm.
bool CudaIsRocm();

struct BuiltInBackend {
  std::string name;
  std::string description;
  Backend backend;
};

std::vector<BuiltInBackend> BuiltInBackends(const Environment& environment);

}  // namespace accel::internal
