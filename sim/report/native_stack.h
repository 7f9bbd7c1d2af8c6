#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "accel/sim/report/modules.h"
#include "accel/sim/report/stack.h"

namespace accel::sim::internal {

class NativeStack final : public Stack {
 public:
  explicit NativeStack(std::vector<uintptr_t> return_addresses)
      : return_addresses_(std::move(return_addresses)) {}

  // Innermost first.
  const std::vector<uintptr_t>& return_addresses() const {
    return return_addresses_;
  }

 private:
  std::vector<Frame> Resolve() const override;

  const std::vector<uintptr_t> return_addresses_;
};

// The StackCapturer for compiled code. It returns a NativeStack of the
// innermost 64 frames.
const Stack* CaptureNativeStack();
// Only the frames that the module has called.
const NativeStack* CaptureNativeStackUnder(ModuleRange module);

// The innermost 64 as they are, with nothing kept.
std::vector<uintptr_t> ReturnAddresses();
inline constexpr size_t kMaxDepth = 64;

}  // namespace accel::sim::internal
