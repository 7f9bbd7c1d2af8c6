#include "accel/sim/machine/active_machine.h"

#include <utility>

#include "accel/base/guarded.h"
#include "accel/sim/host/page_faults.h"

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

}  // namespace

void SetActiveMachine(std::shared_ptr<Machine> machine) {
  if (machine != nullptr)
    HandlePageFaults(
        std::shared_ptr<PageFaultDelegate>(machine, &machine->host_touches()));
  // The old machine is destroyed with `machine`, after the lock is released.
  Unlocked().swap(machine);
  accel::internal::LockedGlobal<Shared>()->machine = Unlocked();
}

const std::shared_ptr<Machine>& ActiveMachine() { return Unlocked(); }

std::shared_ptr<Machine> HoldActiveMachine() {
  return accel::internal::LockedGlobal<Shared>()->machine;
}

}  // namespace accel::sim::internal
