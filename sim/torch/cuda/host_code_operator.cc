#include "accel/sim/torch/cuda/host_code_operator.h"

#include <cstddef>
#include <memory>
#include <mutex>
#include <utility>

#include "accel/sim/machine/active_machine.h"
#include "accel/sim/shims/cuda/capture.h"
#include "accel/sim/shims/cuda/idle_run.h"
#include "accel/sim/shims/cuda/machine_code.h"
#include "accel/sim/shims/cuda/stream.h"
#include "accel/sim/torch/cuda/capturable_operators.h"
#include "accel/sim/torch/cuda/captured_call.h"
#include "accel/sim/torch/cuda/cuda_front_end.h"
#include "accel/sim/torch/cuda/draws.h"
#include "accel/sim/torch/cuda/mapped_tensors.h"
#include "accel/sim/torch/cuda/operator_values.h"
#include "accel/sim/torch/operators/boxed_values.h"
#include "accel/sim/torch/operators/refusals.h"
#include "accel/sim/torch/operators/three_step_operator.h"

namespace accel::sim::internal {
namespace {

// For an argument that is written, such as an observer's statistics.
bool IsStateOfInput(const c10::FunctionSchema& schema,
                    c10::ArrayRef<c10::IValue> arguments, size_t position) {
  return !schema.arguments()[position].is_out() && arguments[0].isTensor() &&
         arguments[0].toTensor().numel() > 0;
}

// Where a call's tensors are.
struct Placement {
  Placement(const c10::FunctionSchema& schema, const OperatorFacts& facts,
            c10::ArrayRef<c10::IValue> arguments) {
    using enum OperatorFacts::Role;
    for (size_t i = 0; i < arguments.size(); ++i) {
      const OperatorFacts::Role role = facts.roles[i];
      if (arguments[i].isDevice() && arguments[i].toDevice().is_cuda() &&
          !device)
        device = arguments[i].toDevice();
      ForEachTensor(arguments[i], [&](const at::Tensor& tensor) {
        if (tensor.is_cpu()) {
          is_mixed |= role == kWrites;
          can_run_idly &= role != kWrites || arguments[i].isTensor();
          reads_from_host |= tensor.dim() > 0 && role != kReadsFromAnyDevice;
          return;
        }
        if (!device && tensor.is_cuda()) device = tensor.device();
        is_mixed |= tensor.device() != device;
        if (role == kWrites && tensor.numel() == 0)
          can_run_idly &= !IsStateOfInput(schema, arguments, i);
      });
    }
  }

  std::optional<c10::Device> device;
  bool is_mixed = false;
  bool reads_from_host = false;
  // CUDA's code would really change a CPU tensor in a list. It would also size
  // an empty state, such as an observer's, which the CPU's would then not
  // start.
  bool can_run_idly = true;
};

class HostCodeOperator final : public c10::OperatorKernel {
 public:
  HostCodeOperator(const c10::OperatorHandle& op,
                   std::optional<c10::OperatorHandle> out)
      : host_code_(op.getComputedKernelForDispatchKey(c10::DispatchKey::CUDA)),
        on_cpu_(op),
        values_(op, on_cpu_.facts(), std::move(out)),
        may_draw_(on_cpu_.facts().generator ||
                  op.hasTag(at::Tag::nondeterministic_seeded)),
        dropout_(op.schema().argumentIndexWithName("dropout_p")) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                  torch::jit::Stack* stack) const {
    // The operator that called this one accounts for all of its work.
    if (cuda::IdleRun::Current() != nullptr)
      return host_code_.callBoxed(op, keys, stack);
    // Its inputs may be unwritten, and a bad index would break the device.
    TORCH_CHECK(!cuda::IsAttemptAbandoned(),
                "machine code with no PTX came before ", facts().name);
    WithMappedTensors(torch::jit::last(*stack, facts().roles.size()),
                      [&] { Run(op, keys, stack); });
  }

 private:
  const OperatorFacts& facts() const { return on_cpu_.facts(); }

  void Run(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
           torch::jit::Stack* stack) const {
    const size_t count = facts().roles.size(), first = stack->size() - count;
    const Placement placement(op.schema(), facts(),
                              torch::jit::last(*stack, count));
    if (!placement.device || !placement.can_run_idly)
      return RunWithoutHostCode(op, keys, stack);
    const CallSite site(CaptureCallSite());
    const StreamRef stream = GetFrontEnd().CurrentStreamOn(*placement.device);
    const at::Generator generator =
        GeneratorToUse(TorchDevice(*stream.device), &(*stack)[first]);
    AcceptedCall call;
    if (generator.defined()) call.draw = Draw(generator, 0);

    const cuda::IdleWork work = RunHostCode(op, keys, *stack);
    if (work.stop != cuda::IdleWork::Stop::kNone || placement.is_mixed ||
        (placement.reads_from_host && work.has_launched &&
         !work.has_uploaded)) {
      stack->resize(first + count);
      return work.stop == cuda::IdleWork::Stop::kReadsResultBack
                 ? RunAfterWait(stream, op, keys, stack)
                 : RunWithoutHostCode(op, keys, stack);
    }
    call.work = work;
    Finish(call, stream, generator,
           torch::jit::last(*stack, stack->size() - first));
    const auto arguments = stack->begin() + static_cast<ptrdiff_t>(first);
    stack->erase(arguments, arguments + static_cast<ptrdiff_t>(count));
  }

  static void WaitOnHost(StreamRef stream) {
    WithTorchErrors([&] { cuda::WaitOnHost(stream); });
  }

  // Undefined if the call draws nothing.
  at::Generator GeneratorToUse(c10::Device device,
                               const c10::IValue* arguments) const {
    if (!may_draw_ || (dropout_ && arguments[*dropout_].toDouble() == 0))
      return {};
    return GeneratorFor(
        device, facts().generator
                    ? arguments[*facts().generator].toOptional<at::Generator>()
                    : std::nullopt);
  }

  // The arguments stay on the stack, and the results come after them.
  cuda::IdleWork RunHostCode(const c10::OperatorHandle& op,
                             c10::DispatchKeySet keys,
                             torch::jit::Stack& stack) const {
    const size_t count = facts().roles.size(), end = stack.size();
    stack.reserve(end + count);
    for (size_t i = end - count; i < end; ++i) stack.push_back(stack[i]);
    cuda::IdleRun run;
    try {
      host_code_.callBoxed(op, keys, &stack);
      // NVRTC asks for what is refused, and does without.
      if (run.stop == cuda::IdleWork::Stop::kNeedsMore)
        run.stop = cuda::IdleWork::Stop::kNone;
    } catch (...) {
      if (run.stop == cuda::IdleWork::Stop::kNone) throw;
    }
    return static_cast<const cuda::IdleWork&>(run);
  }

  void Finish(const AcceptedCall& call, StreamRef stream,
              at::Generator generator,
              c10::ArrayRef<c10::IValue> values) const {
    Footprint footprint{.stream = stream};
    values_.Describe(values, footprint);
    try {
      for (size_t i = footprint.first_result; i < footprint.uses.size(); ++i)
        CheckForFault(TorchDevice(*stream.device),
                      footprint.uses[i].tensor.storage().nbytes());
    } catch (const c10::OutOfMemoryError&) {
      // A real allocation fails before the generator moves.
      if (call.draw && !call.draw->captured_) {
        const std::lock_guard lock(generator.mutex());
        generator.set_offset(call.draw->offset_.val);
      }
      throw;
    }
    if (!call.work.has_launched && !call.work.has_downloaded) return;
    if (cuda::IsCapturing(stream))
      return CaptureAcceptedCall(
          facts().name, footprint, values,
          [this, call,
           device = TorchDevice(*stream.device)](torch::jit::Stack& borrowed) {
            Footprint replayed{.stream = GetFrontEnd().CurrentStreamOn(device)};
            values_.Describe(borrowed, replayed);
            values_.FillInAndSubmit(call, borrowed, replayed);
          });
    values_.FillInAndSubmit(call, values, footprint);
    if (!call.work.has_queued_work) WaitOnHost(stream);
  }

  void RunAfterWait(StreamRef stream, const c10::OperatorHandle& op,
                    c10::DispatchKeySet keys, torch::jit::Stack* stack) const {
    WaitOnHost(stream);
    // CUDA's code has already told the program of its wait.
    const SilentWaitsScope silent;
    RunWithoutHostCode(op, keys, stack);
    // Nothing says whether work follows the wait. If none does, no race is
    // invented.
    if (facts().host_wait == OperatorFacts::HostWait::kNever)
      WaitOnHost(stream);
  }

  // The CPU's kernel decides, with the tables that a CPU-only build has.
  void RunWithoutHostCode(const c10::OperatorHandle& op,
                          c10::DispatchKeySet keys,
                          torch::jit::Stack* stack) const {
    using enum c10::DispatchKey;
    if (ImplementationOf(op) == Implementation::kOnCpu)
      return RunOrCaptureOnCpu(on_cpu_, op, keys, stack);
    for (const c10::DispatchKey key :
         {CompositeExplicitAutograd, CompositeImplicitAutograd}) {
      if (op.hasKernelForDispatchKey(key))
        return op.callBoxedForDispatchKey(key, *stack);
    }
    RefuseOperator(op, stack);
  }

  const c10::SafeKernelFunction host_code_;
  const ThreeStepOperator on_cpu_;
  const OperatorValues values_;
  const bool may_draw_;
  const std::optional<int> dropout_;
};

}  // namespace

torch::CppFunction HostCodeKernel(const c10::OperatorHandle& op,
                                  std::optional<c10::OperatorHandle> out) {
  return torch::CppFunction::makeFromBoxedFunctor(
      std::make_unique<HostCodeOperator>(op, std::move(out)));
}

void RefuseOperator(const c10::OperatorHandle& op,
                    torch::jit::Stack* /*stack*/) {
  RefuseWork(c10::toString(op.operator_name()),
             ", since it has only a CUDA kernel");
}

}  // namespace accel::sim::internal
