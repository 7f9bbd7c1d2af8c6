#pragma once

#include <string>

#include "accel/sim/report/call_site.h"

namespace accel::sim::internal {

// The innermost place that is the user's own: "file:line" where there is debug
// information and addr2line is installed, else what can be told. Slow.
std::string UserLocation(CallSite site);

// The outermost ATen operator on the stack, such as "aten::add_", or "".
std::string OperatorOn(CallSite site);

}  // namespace accel::sim::internal
