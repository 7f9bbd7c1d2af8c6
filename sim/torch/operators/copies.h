// Copies, with each vendor's rules for when the host waits.
#pragma once

namespace torch {
class Library;
}  // namespace torch

namespace accel::sim::internal {

void RegisterCopyOperators(torch::Library& library);

}  // namespace accel::sim::internal
