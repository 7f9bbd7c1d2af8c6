#include "accel/sim/machine/active_machine.h"

#include <atomic>
#include <utility>

#include "accel/base/locked_global.h"

namespace accel::sim::internal {
namespace {

struct Shared {
  std::shared_ptr<Machine> machine;
};

// Never destroyed, since tensors may be freed while the process exits.
std::shared_ptr<Machine>& Unlocked() {
  static auto* const machine = new std::shared_ptr<Machine>;
  return *machine;
}

std::atomic<bool> simulating = false;

}  // namespace

void SetActiveMachine(std::shared_ptr<Machine> machine) {
  simulating = machine != nullptr;
  // The old machine is destroyed with `machine`, after the lock is released.
  Unlocked().swap(machine);
  accel::internal::LockedGlobal<Shared>()->machine = Unlocked();
}

const std::shared_ptr<Machine>& ActiveMachine() { return Unlocked(); }

std::shared_ptr<Machine> HoldActiveMachine() {
  return accel::internal::LockedGlobal<Shared>()->machine;
}

bool IsSimulating() { return simulating.load(std::memory_order_relaxed); }

}  // namespace accel::sim::internal
