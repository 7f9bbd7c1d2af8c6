// libFuzzer's entry point for the check that ACCEL_PROPERTY names.
#include <cstddef>
#include <cstdint>

#include "absl/log/absl_check.h"

#include "accel/fuzz/properties.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  ABSL_CHECK_OK(
      accel::fuzz::ACCEL_PROPERTY({reinterpret_cast<const char*>(data), size}));
  return 0;
}
