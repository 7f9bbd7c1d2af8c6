#include "accel/sim/torch/cuda/operator_values.h"

#include <algorithm>
#include <exception>
#include <string>
#include <string_view>
#include <utility>

#include "accel/sim/torch/cuda/cuda_front_end.h"
#include "accel/sim/torch/cuda/draws.h"
#include "accel/sim/torch/cuda/host_code_operator.h"
#include "accel/sim/torch/cuda/values/precision.h"
#include "accel/sim/torch/operators/assumptions.h"
#include "accel/sim/torch/operators/boxed_values.h"
#include "accel/sim/torch/operators/device_asserts.h"
#include "accel/sim/torch/operators/refusals.h"
#include "accel/sim/torch/operators/special_cases.h"
#include "accel/sim/torch/operators/tensor_values.h"
#include "accel/sim/torch/operators/tensors.h"
#include "accel/sim/torch/operators/three_step_operator.h"

namespace accel::sim::internal {
namespace {

bool IsWrite(const Footprint::Use& use) {
  return use.action == Action::kWrites;
}

// Any other division gives a floating-point result.
bool DividesIntegers(const Footprint& footprint) {
  return std::ranges::any_of(footprint.uses, [](const Footprint::Use& use) {
    return IsWrite(use) &&
           c10::isIntegralType(use.tensor.scalar_type(), /*includeBool=*/false);
  });
}

// A number that is too large for its type gives no c10::Error.
std::string WordsOf(const std::exception& error) {
  const auto* const of_torch = dynamic_cast<const c10::Error*>(&error);
  return of_torch != nullptr ? of_torch->msg() : error.what();
}

// The arguments of a _foreach_ operator, cut down to one place in their lists.
torch::jit::Stack ItemOfEachList(const c10::FunctionSchema& schema,
                                 torch::jit::Stack arguments, size_t place) {
  for (size_t i = 0; i < arguments.size(); ++i) {
    c10::IValue& value = arguments[i];
    if (value.isList()) {
      c10::impl::GenericList item(value.toList().elementType());
      item.push_back(value.toListRef()[place]);
      value = item;
    } else if (schema.arguments()[i].name() == "scalars") {
      value = value.toTensor().narrow(0, static_cast<int64_t>(place), 1);
    }
  }
  return arguments;
}

bool HasLayoutOf(const at::Tensor& a, const at::Tensor& b) {
  return a.sizes() == b.sizes() && a.strides() == b.strides() &&
         a.storage_offset() == b.storage_offset() && a.is_conj() == b.is_conj();
}

}  // namespace

// One run of the CPU's kernel, on aliases of a call's tensors.
class OperatorValues::Computation {
 public:
  Computation(const OperatorValues& of, const AcceptedCall& call, Values values,
              const Footprint& footprint)
      : of_(of),
        call_(call),
        arguments_(values.slice(0, of.facts_.roles.size())),
        results_(values.slice(arguments_.size())),
        footprint_(footprint),
        own_kernel_(of.divides_ && DividesIntegers(footprint) ? IntegerQuotient
                                                              : of.own_kernel_),
        scope_(*footprint.stream.device) {
    MakeAliases(footprint, aliases_);
    // CUDA's code may have flipped an output's conjugate bit, and the CPU's
    // would flip it back.
    for (size_t i = 0; of.facts_.overwrites && i < aliases_.size(); ++i) {
      if (IsWrite(footprint.uses[i]) && aliases_[i].tensor.is_conj())
        aliases_[i].tensor._set_conj(false);
    }
    if (!call.draw) return;
    draw_ = Resolve(*call.draw, TorchDevice(*footprint.stream.device));
    generator_ = GeneratorOf(draw_);
  }

  void Run() {
    if (!of_.changes_list_)
      return RunAtSomePrecision(
          FirstPrecision(), [this](Precision precision) { RunAt(precision); });
    // A second try must not change the earlier tensors again.
    const torch::jit::Stack lists = HostArguments();
    for (size_t i = 0; i < lists[0].toListRef().size(); ++i) {
      RunAtSomePrecision(Precision::kAsGiven, [&](Precision precision) {
        CallAt(precision, of_.op_, of_.facts_,
               ItemOfEachList(of_.op_.schema(), lists, i));
      });
    }
  }

 private:
  template <typename Attempt>
  void RunAtSomePrecision(Precision first, Attempt attempt) const {
    using enum Precision;
    std::string first_error;
    for (const Precision precision : {kAsGiven, kSingle, kDouble}) {
      if (precision < first) continue;
      try {
        return attempt(precision);
      } catch (const c10::OutOfMemoryError&) {
        throw;
      } catch (const std::exception& error) {
        // A solver refuses a matrix on CUDA too. With values off, placeholders
        // may be to blame.
        if (call_.work.has_called_solver || !of_.KnowsInputs(footprint_)) throw;
        FailIfAsserted(WordsOf(error), precision);
        if (first_error.empty()) first_error = WordsOf(error);
      }
    }
    Fail(first_error);
  }

  [[noreturn]] void Fail(std::string_view error) const {
    // CUDA's code has checked all but the values.
    if (of_.facts_.asserts_on_device)
      FailAssert(footprint_.stream.device->driver, of_.facts_.name, error);
    if (own_kernel_ == nullptr &&
        !of_.op_.hasComputedKernelForDispatchKey(c10::DispatchKey::CPU))
      RefuseOperator(of_.op_, nullptr);
    RefuseWork(c10::str("this call of ", of_.facts_.name),
               c10::str(", since CUDA takes it and the CPU does not: ", error));
  }

  // CUDA works in float32 and rounds once. The CPU's kernels mostly do too, but
  // few take mixed types, and most CPUs multiply half-precision matrices very
  // slowly.
  Precision FirstPrecision() const {
    if (of_.facts_.is_elementwise) return Precision::kAsGiven;
    bool has_half = false, has_float = false;
    for (const Footprint::Use& use : footprint_.uses) {
      const c10::ScalarType type = use.tensor.scalar_type();
      // An input is rounded to the type of a narrower result first.
      const bool is_output =
          IsWrite(use) &&
          (of_.facts_.overwrites ||
           &use >= footprint_.uses.data() + footprint_.first_result);
      has_half |= !is_output && (type == c10::kHalf || type == c10::kBFloat16);
      has_float |= type == c10::kFloat;
    }
    return has_half &&
                   (has_float || of_.multiplies_matrices_ || of_.rounds_often_)
               ? Precision::kSingle
               : Precision::kAsGiven;
  }

  torch::jit::Stack HostArguments() const {
    torch::jit::Stack stack;
    stack.reserve(arguments_.size() + results_.size());
    stack.assign(arguments_.begin(), arguments_.end());
    UseAliases(aliases_, stack.data(), stack.data() + stack.size());
    if (of_.facts_.generator) stack[*of_.facts_.generator] = generator_;
    if (call_.work.allows_tf32 && of_.multiplies_matrices_)
      RoundFactorsToTf32(of_.op_.schema(), stack);
    return stack;
  }

  // Undefined for a view of an argument, which needs no values of its own.
  at::Tensor HostResult(const at::Tensor& result) const {
    if (!result.defined() || result.is_cpu()) return result;
    for (size_t i = aliases_.size(); i-- > 0;) {
      if (footprint_.uses[i].tensor.is_same(result))
        return IsWrite(footprint_.uses[i]) ? aliases_[i].tensor : at::Tensor();
    }
    return {};
  }

  Tensors HostResults() const {
    Tensors results = TensorsAmong(results_);
    size_t next = footprint_.first_result;
    for (at::Tensor& result : results) {
      const bool is_next = next < aliases_.size() &&
                           footprint_.uses[next].tensor.is_same(result);
      result = is_next ? aliases_[next++].tensor : HostResult(result);
    }
    return results;
  }

  // Adds the results as outputs. Some kernels take those to be contiguous.
  bool TryToAddOutputs(torch::jit::Stack& stack) const {
    for (const c10::IValue& result : results_) {
      at::Tensor output = HostResult(result.toTensor());
      if (!output.defined() || output.numel() == 0 || output.is_conj() ||
          !(of_.facts_.is_elementwise || output.is_contiguous())) {
        stack.resize(arguments_.size());
        return false;
      }
      stack.emplace_back(std::move(output));
    }
    return true;
  }

  void RunAt(Precision precision) {
    torch::jit::Stack stack = HostArguments();
    if (own_kernel_ != nullptr) {
      const ValueCall call{{of_.op_, stack}, of_.op_,    of_.facts_, precision,
                           HostResults(),    generator_, draw_};
      Store(own_kernel_(call), call.results);
    } else if (precision == Precision::kAsGiven && of_.out_ &&
               TryToAddOutputs(stack)) {
      CallCpuKernel(*of_.out_, &stack);
    } else {
      Store(CallAt(precision, of_.op_, of_.facts_, std::move(stack)),
            HostResults());
    }
    for (size_t i = 0; i < aliases_.size(); ++i) {
      if (IsWrite(footprint_.uses[i])) TakeBackIfMoved(i);
    }
  }

  void Store(const at::Tensor& value, const at::Tensor& target) const {
    if (!value.defined() || !target.defined() || target.numel() == 0 ||
        value.is_same(target))
      return;
    TORCH_CHECK(value.numel() == target.numel(), "a result has shape ",
                target.sizes(), " on CUDA, and ", value.sizes(), " on the CPU");
    target.copy_(value.sizes() == target.sizes()
                     ? value
                     : value.reshape(target.sizes()));
  }

  void Store(const Tensors& values, const Tensors& targets) const {
    for (size_t i = 0; i < std::min(values.size(), targets.size()); ++i)
      Store(values[i], targets[i]);
  }

  // The CPU's kernel may lay an output out in its own way.
  void TakeBackIfMoved(size_t i) const {
    const Alias& alias = aliases_[i];
    const at::Tensor& on_device = footprint_.uses[i].tensor;
    if (alias.tensor.storage().data() != alias.bytes ||
        !HasLayoutOf(alias.tensor, on_device))
      Store(alias.tensor.clone(), HostAlias(on_device, /*writes=*/true));
  }

  void FailIfAsserted(std::string_view error, Precision precision) const {
    if (!of_.facts_.asserts_on_device) return;
    FailAssertIfDownToValues(footprint_.stream.device->driver, of_.facts_,
                             HostArguments(), error,
                             [&](torch::jit::Stack& trial) {
                               CallAt(precision, of_.op_, of_.facts_, trial);
                             });
  }

  const OperatorValues& of_;
  const AcceptedCall& call_;
  const Values arguments_;
  const Values results_;
  const Footprint& footprint_;
  const ValueKernel own_kernel_;
  const CpuScope scope_;
  const NoWarningsScope quiet_;
  Aliases aliases_;
  PhiloxDraw draw_;
  at::Generator generator_;
};

OperatorValues::OperatorValues(const c10::OperatorHandle& op,
                               const OperatorFacts& facts,
                               std::optional<c10::OperatorHandle> out)
    : op_(op),
      facts_(facts),
      out_(std::move(out)),
      own_kernel_(ValueKernelFor(op.operator_name())),
      multiplies_matrices_(IsSpecial(facts.name, SpecialCase::kSumsProducts)),
      rounds_often_(IsSpecial(facts.name, SpecialCase::kRoundsOften)),
      divides_(IsSpecial(facts.name, SpecialCase::kDivides)),
      changes_list_(facts.name.starts_with("aten::_foreach_") &&
                    facts.name.ends_with('_')) {}

void OperatorValues::Describe(Values values, Footprint& footprint) const {
  const size_t count = facts_.roles.size();
  for (size_t i = 0; i < count; ++i) {
    const Action action = ActionOf(facts_, values, facts_.roles[i]);
    ForEachTensor(values[i], [&](const at::Tensor& tensor) {
      if (!tensor.is_cpu()) footprint.uses.push_back({tensor, action});
    });
  }
  footprint.first_result = footprint.uses.size();
  for (const c10::IValue& value : values.slice(count)) {
    ForEachTensor(value, [&](const at::Tensor& result) {
      const auto is_its_base = [&result](const Footprint::Use& use) {
        return use.tensor.has_storage() &&
               IsSame(use.tensor.storage(), result.storage());
      };
      if (result.is_cpu() || !result.has_storage()) return;
      // That saves a search for each of thousands of results.
      const bool is_alone =
          result.use_count() == 1 && result.storage().use_count() == 1;
      if (is_alone ||
          std::none_of(footprint.uses.begin(),
                       footprint.uses.begin() + footprint.first_result,
                       is_its_base))
        footprint.uses.push_back({result, Action::kWrites});
    });
  }
}

void OperatorValues::FillInAndSubmit(const AcceptedCall& call, Values values,
                                     Footprint& footprint) const {
  FrontEnd& front_end = GetFrontEnd();
  for (const Footprint::Use& use : footprint.uses)
    front_end.WillTouch(use.tensor);
  footprint.index = KnownIndex(facts_, values);
  if (call.work.has_launched) {
    ValuesAreOff() ? FillInSmallIntegers(call, values, footprint)
                   : FillIn(call, values, footprint);
  }
  Submit(facts_.name, footprint);
}

void OperatorValues::FillIn(const AcceptedCall& call, Values values,
                            const Footprint& footprint) const {
  StopIfHostCannotHoldOutputs(facts_, footprint);
  for (size_t i = footprint.first_result; i < footprint.uses.size(); ++i)
    GetFrontEnd().WillReplace(footprint.uses[i].tensor);
  Computation(*this, call, values, footprint).Run();
}

bool OperatorValues::KnowsInputs(const Footprint& footprint) const {
  return !ValuesAreOff() ||
         KnowledgeOfInputs(facts_, footprint) == Knowledge::kKnown;
}

void OperatorValues::FillInSmallIntegers(const AcceptedCall& call,
                                         Values values,
                                         const Footprint& footprint) const {
  const Knowledge knowledge = KnowledgeOfInputs(facts_, footprint);
  const bool is_known = knowledge == Knowledge::kKnown;
  const auto is_small = [](const Footprint::Use& use) {
    return IsSmall(use.tensor);
  };
  const auto is_wanted = [](const Footprint::Use& use) {
    return IsWrite(use) && IsSmallInteger(use.tensor);
  };
  bool has_computed = facts_.value_use == OperatorFacts::ValueUse::kToCheck
                          ? is_known
                          : (std::ranges::any_of(footprint.uses, is_wanted) &&
                             std::ranges::all_of(footprint.uses, is_small)) ||
                                (knowledge != Knowledge::kPlaceholder &&
                                 std::ranges::all_of(footprint.uses, CanBeKnown,
                                                     &Footprint::Use::tensor));
  try {
    if (has_computed) FillIn(call, values, footprint);
  } catch (const c10::Error&) {
    if (is_known) throw;
    has_computed = false;
  }
  const Footprint::Use& last = footprint.uses.back();
  if (!has_computed && facts_.placeholder_is_true && is_wanted(last)) {
    const CpuScope scope(*footprint.stream.device);
    HostAlias(last.tensor, /*writes=*/true).fill_(1);
    has_computed = true;
  }
  NoteWrites(footprint, has_computed, knowledge);
  if (facts_.chooses_top && knowledge == Knowledge::kPlaceholder)
    AssumeEvenChoices(values, values.back().toTensor(),
                      *footprint.stream.device);
}

}  // namespace accel::sim::internal
