#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ATen/core/dispatch/Dispatcher.h"

namespace accel::sim::internal {

// What is known of an operator before it is called.
struct OperatorFacts {
  enum class Role : uint8_t {
    kReads,
    kWrites,
    // May be on the CPU, as indices and sequence lengths may.
    kReadsAnywhere,
    // Running statistics, which the schema does not mark as written.
    kWritesInTraining,
  };
  enum class HostWait : uint8_t {
    kNever,
    kForResult,
    kForSize,
    kWithMask,
    kWithoutOutputSize
  };

  std::string name;
  std::vector<Role> roles;
  std::vector<bool> is_generator;
  HostWait host_wait = HostWait::kNever;
  std::optional<size_t> training_flag;
  // A value that may be a 0-dimensional tensor of any device.
  std::optional<size_t> scalar_value;
  // The first argument is touched only at the positions that an index names.
  enum class Indexing : uint8_t {
    kNone,
    kDimAndIndex,
    kRows,
    kIndexList
  } indexing = Indexing::kNone;
};

// Runs the CPU's kernel on a simulated device's tensors, in their own memory,
// and tells the machine what was touched.
void CallOnCpu(const OperatorFacts& facts, const c10::OperatorHandle& op,
               torch::jit::Stack& stack);

}  // namespace accel::sim::internal
