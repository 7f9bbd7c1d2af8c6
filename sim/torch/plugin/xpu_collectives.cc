#include "accel/sim/torch/plugin/xpu_collectives.h"

#include <iterator>

#include "torch/csrc/distributed/c10d/ProcessGroup.hpp"
#include "torch/library.h"

namespace accel::sim::internal {
namespace {

// The CPU's operators do no more than call a group's back end for the CPU, so
// they are given a group that has XPU's there.
void CallAsIfOnCpu(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  for (auto argument = stack->end() - std::ssize(op.schema().arguments());
       argument != stack->end(); ++argument) {
    if (!argument->isObject() ||
        argument->type() !=
            c10::getCustomClassType<c10::intrusive_ptr<c10d::ProcessGroup>>())
      continue;
    const auto group = argument->toCustomClass<c10d::ProcessGroup>();
    const auto proxy = c10::make_intrusive<c10d::ProcessGroup>(
        group->getStore(), group->getRank(), group->getSize());
    proxy->setBoundDeviceId(group->getBoundDeviceId());
    proxy->setBackend(c10::kCPU, c10d::ProcessGroup::CUSTOM,
                      group->getBackend(c10::kXPU));
    *argument = proxy;
  }
  op.callBoxedForDispatchKey(c10::DispatchKey::CPU, *stack);
}

}  // namespace

void RegisterXpuCollectives() {
  static auto* const library = new torch::Library(
      torch::Library::IMPL, "c10d", c10::DispatchKey::XPU, __FILE__, __LINE__);
  c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    if (name.getNamespace() == "c10d" &&
        dispatcher.findOp(name)->hasKernelForDispatchKey(c10::DispatchKey::CPU))
      library->impl(
          c10::toString(name).c_str(),
          torch::CppFunction::makeFromBoxedFunction<&CallAsIfOnCpu>());
  }
}

}  // namespace accel::sim::internal
