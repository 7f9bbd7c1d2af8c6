#pragma once

#include "c10/core/DeviceType.h"
#include "c10/core/impl/GPUTrace.h"

namespace accel::sim::internal {

// Tells the callbacks of torch.xpu._gpu_trace, if Python has turned them on. No
// other vendor that Python can use here has them.
template <auto kCallback, typename... Handles>
void TraceForPython(c10::DeviceType type, Handles... handles) {
  if (type != c10::kXPU) return;
  if (const c10::impl::PyInterpreter* python = c10::impl::GPUTrace::get_trace())
    ((**python).*kCallback)(type, handles...);
}

using GpuTrace = c10::impl::PyInterpreterVTable;

}  // namespace accel::sim::internal
