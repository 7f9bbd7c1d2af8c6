#include "accel/sim/torch/cuda/custom_operators.h"

#include <dlfcn.h>

#include <algorithm>
#include <atomic>
#include <iterator>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "ATen/core/dispatch/Dispatcher.h"
#include "absl/strings/match.h"
#include "torch/library.h"

#include "accel/base/guarded.h"
#include "accel/sim/machine/active_machine.h"
#include "accel/sim/machine/substitutions.h"
#include "accel/sim/shims/cuda/machine_code.h"
#include "accel/sim/torch/cuda/capturable_operators.h"
#include "accel/sim/torch/operators/boxed_values.h"
#include "accel/sim/torch/operators/operators.h"
#include "accel/sim/torch/operators/refusals.h"

// The dispatcher tells of an operator when it is defined, which is before its
// kernels are registered. So the choice is made at each call, under the last
// key before the device's.

namespace accel::sim::internal {
namespace {

using c10::DispatchKey;

using NewOperators =
    accel::internal::LockedGlobal<std::vector<c10::OperatorName>>;
std::atomic<bool> has_new_operators = false;

// Whether it has one to fall back on, among its CUDA, default and CPU kernels.
bool HasSecondKernel(const c10::OperatorHandle& op) {
  return op.hasKernelForDispatchKey(DispatchKey::CUDA) +
             op.hasKernelForDispatchKey(
                 DispatchKey::CompositeExplicitAutograd) +
             op.hasKernelForDispatchKey(DispatchKey::CPU) >
         1;
}

// The bytes of the arguments that an operator may change.
class SavedArguments {
 public:
  SavedArguments(const c10::FunctionSchema& schema,
                 c10::ArrayRef<c10::IValue> arguments) {
    if (ActiveMachine()->values().are_off()) return;
    for (size_t i = 0; i < arguments.size(); ++i) {
      if (!schema.is_mutable({c10::SchemaArgType::input, i})) continue;
      ForEachTensor(arguments[i], [this](const at::Tensor& tensor) {
        if (!tensor.is_cuda() || !tensor.has_storage() || tensor.numel() == 0)
          return;
        const c10::Storage& storage = tensor.storage();
        if (const char* const bytes = BytesOf(storage)) {
          saved_.emplace_back(storage, std::string(bytes, storage.nbytes()));
        } else {
          is_whole_ = false;
        }
      });
    }
  }

  void Restore() const {
    if (!is_whole_)
      RefuseWork(
          "machine code with no PTX that writes to a tensor outside device "
          "memory");
    for (const auto& [storage, bytes] : saved_)
      bytes.copy(BytesOf(storage), storage.nbytes());
  }

 private:
  static char* BytesOf(const c10::Storage& storage) {
    return ActiveMachine()->remote_work().BytesAt(storage.data());
  }

  std::vector<std::pair<c10::Storage, std::string>> saved_;
  bool is_whole_ = true;
};

// Returns false if it needs machine code, and puts the arguments' bytes back.
bool TryCudaKernel(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                   torch::jit::Stack& stack) {
  const size_t count = op.schema().arguments().size();
  torch::jit::Stack own = torch::jit::last(stack, count).vec();
  const SavedArguments saved(op.schema(), own);
  const cuda::MachineCodeWatch watch;
  try {
    op.redispatchBoxed(keys, &own);
  } catch (const std::exception&) {
    if (!watch.has_met_any()) throw;
  }
  if (watch.has_met_any()) {
    saved.Restore();
    return false;
  }
  torch::jit::drop(stack, count);
  std::ranges::move(own, std::back_inserter(stack));
  return true;
}

void ChooseKernel(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                  torch::jit::Stack* stack) {
  keys = keys.remove(DispatchKey::BackendSelect);
  if (keys.highestPriorityTypeId() != DispatchKey::CUDA || !HasSecondKernel(op))
    return op.redispatchBoxed(keys, stack);
  if (!cuda::MayLaunchesFailUnseen() && TryCudaKernel(op, keys, *stack)) return;
  const bool has_cpu_kernel = op.hasKernelForDispatchKey(DispatchKey::CPU);
  NoteReplacement("the CUDA kernel of " + c10::toString(op.operator_name()),
                  has_cpu_kernel ? "its CPU kernel" : "its default kernel");
  if (has_cpu_kernel) return RunOrCaptureOnParts(op, stack);
  op.callBoxedForDispatchKey(DispatchKey::CompositeExplicitAutograd, *stack);
}

bool IsCustom(const c10::OperatorHandle& op) {
  // A collective's CPU kernel would choose another process group.
  const std::string& name = op.operator_name().name;
  return !absl::StartsWith(name, "aten::") &&
         !absl::StrContains(name, "c10d") &&
         std::ranges::any_of(
             op.schema().arguments(), [](const c10::Argument& argument) {
               return absl::StrContains(argument.type()->str(), "Tensor");
             });
}

// The program's next operator may be the new one, with no kernel before it.
void AskPythonToServeThem() {
  const auto is_running =
      reinterpret_cast<int (*)()>(dlsym(RTLD_DEFAULT, "Py_IsInitialized"));
  if (is_running == nullptr || is_running() == 0) return;
  reinterpret_cast<int (*)(int (*)(void*), void*)>(
      dlsym(RTLD_DEFAULT, "Py_AddPendingCall"))(
      [](void*) noexcept {
        ServeNewCustomOperators();
        return 0;
      },
      nullptr);
}

// It is called under the dispatcher's lock, and so can register nothing.
class Listener final : public c10::OpRegistrationListener {
 public:
  void onOperatorRegistered(const c10::OperatorHandle& op) override {
    if (!IsCustom(op) || (is_catching_up && !HasSecondKernel(op))) return;
    NewOperators()->push_back(op.operator_name());
    if (!has_new_operators.exchange(true) && !is_catching_up)
      AskPythonToServeThem();
  }
  void onOperatorDeregistered(const c10::OperatorHandle& /*op*/) override {}

  // Operators that were there before the listener have all their kernels.
  static inline std::atomic<bool> is_catching_up = true;
};

}  // namespace

void ServeCustomOperators() {
  [[maybe_unused]] static const auto* const listening =
      new c10::RegistrationHandleRAII(
          c10::Dispatcher::singleton().addRegistrationListener(
              std::make_unique<Listener>()));
  Listener::is_catching_up = false;
  ServeNewCustomOperators();
}

void ServeNewCustomOperators() {
  if (!has_new_operators.load(std::memory_order_relaxed) ||
      !has_new_operators.exchange(false))
    return;
  const std::vector<c10::OperatorName> names =
      std::exchange(*NewOperators(), {});
  for (const c10::OperatorName& name : names) {
    const std::optional<c10::OperatorHandle> op =
        c10::Dispatcher::singleton().findSchema(name);
    if (!op || op->hasKernelForDispatchKey(DispatchKey::BackendSelect))
      continue;
    LibraryFor(DispatchKey::BackendSelect, std::string(*name.getNamespace()))
        .impl(c10::toString(name).c_str(), Boxed<&ChooseKernel>());
  }
}

}  // namespace accel::sim::internal
