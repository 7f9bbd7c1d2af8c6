#pragma once

#include <string>
#include <utility>
#include <vector>

#include "ATen/core/Generator.h"
#include "ATen/core/Tensor.h"

#include "accel/sim/check/region.h"

namespace accel::sim::internal {

// Puts saved tensors and a generator back as they were when it is destroyed,
// unless Commit was called.
//
// A device allocates an operator's results before its kernel starts, so running
// out of memory changes nothing. Here the results' sizes are known only after
// the CPU's kernel has run, and so what it wrote has to be undone.
class UndoLog {
 public:
  UndoLog() = default;
  UndoLog(const UndoLog&) = delete;
  UndoLog& operator=(const UndoLog&) = delete;
  ~UndoLog();

  // The tensor's memory must stay where it is until this is destroyed.
  void Save(const at::Tensor& tensor);
  void Save(at::Generator generator);

  void Commit() { committed_ = true; }

 private:
  std::vector<std::pair<Region, std::string>> saved_;
  at::Generator generator_;
  at::Tensor generator_state_;
  bool committed_ = false;
};

}  // namespace accel::sim::internal
