// Sweeps the dispatcher's table. Each ATen operator is called with arguments
// made up from its schema until the CPU accepts some; the device must then give
// the same results. Made-up arguments can crash a CPU kernel, so the work is
// done in child processes.
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstring>
#include <random>
#include <regex>

#include "ATen/ATen.h"
#include "ATen/Parallel.h"
#include "ATen/core/dispatch/Dispatcher.h"

#include "accel/device/torch/errors.h"
#include "accel/testing/sim.h"

namespace {

using c10::IValue;
using c10::TypeKind;

constexpr int kRecipes = 60;

// Kinds of tensor that the simulator lacks, other back ends' own operators,
// and operators that are not about a device's data.
const char* const kOutOfScope =
    "sparse|coalesce|_csr|_csc|_bsr|_bsc|nested|jagged|quantiz|q_per_|q_scale|"
    "q_zero|_qparams|fbgemm|mkldnn|cudnn|miopen|nnpack|_mps|to_dense|"
    "pin_memory|is_pinned|^_test_|^_make_dual|^_fw_primal|^_print|^_assert|"
    "record_stream|set_data|_dimI|_dimV|^get_device|^_backward|^backward$";

// Their results are, in part, memory that was never written.
const char* const kUndefinedResults =
    "empty|resize|dep_token|^_?ctc_loss|batch_norm|_embedding_bag|^_?linalg_.*_"
    "ex$|lstsq|"
    "^_linalg_|^rrelu|unique|^set";

class Recipe {
 public:
  Recipe(int number, c10::Device device)
      : random_(number),
        device_(device),
        rank_(1 + number % 5),
        type_(number < 40   ? at::kFloat
              : number < 50 ? at::kLong
              : number < 55 ? at::kBool
                            : at::kComplexFloat) {}

  std::optional<IValue> Make(const c10::Argument& argument) {
    const std::string& name = argument.name();
    // Sizes that must agree with the tensors' own.
    if (name == "N" || name == "C") return 2;
    if (name == "HxW") return 1 << std::max(rank_ - 2, 0);
    if (name == "group") return 1;
    if (name == "device") return device_;
    // Some convolutions trust it to be the weight's, and overrun the heap.
    has_weight_ |= name == "weight";
    if (name == "kernel_size" && has_weight_ && argument.N())
      return std::vector<int64_t>(*argument.N(), 2);
    if (argument.is_out() && argument.type()->kind() == TypeKind::TensorType)
      return at::empty({0},
                       at::device(device_).dtype(
                           Named(name, "ind|info|pivot") ? at::kLong : type_));
    if (argument.default_value()) return argument.default_value();
    return Make(argument.real_type(), name,
                argument.N().value_or(std::max(1, rank_ - Pick(3))));
  }

 private:
  static bool Named(const std::string& name, const std::string& pattern) {
    static std::map<std::string, std::regex> compiled;
    return std::regex_search(
        name, compiled.try_emplace(pattern, pattern).first->second);
  }

  int Pick(int count) { return static_cast<int>(random_() % count); }

  at::Tensor Tensor(const std::string& name) {
    const bool vector = Named(name,
                              "bias|running|saved_g|saved_norms|mean|invstd|"
                              "offsets|vec|lengths") ||
                        (Named(name, "ind|target|weight") && Pick(2) == 0);
    at::Tensor values = at::empty(std::vector<int64_t>(vector ? 1 : rank_, 2));
    for (int64_t i = 0; i < values.numel(); ++i)
      values.data_ptr<float>()[i] = static_cast<float>(1 + Pick(80)) / 100;
    if (Named(name, "ind|offsets") || (name == "target" && vector))
      return at::arange(values.numel())
          .remainder(2)
          .view(values.sizes())
          .to(device_);
    if (Named(name, "mask$|condition") || type_ == at::kBool)
      return (values > 0.4).to(device_);
    return (type_ == at::kLong ? values * 2 + 1 : values).to(type_).to(device_);
  }

  std::optional<IValue> Make(const c10::TypePtr& type, const std::string& name,
                             int length) {
    switch (type->kind()) {
      case TypeKind::TensorType:
        return Tensor(name);
      case TypeKind::OptionalType:
        return Pick(2) == 0 ? Make(type->containedType(0), name, length)
                                  .value_or(IValue())
                            : IValue();
      case TypeKind::IntType:
      case TypeKind::SymIntType:
        return Named(name, "dim|padding|mode|start|offset")   ? Pick(8) / 6
               : Named(name, "stride|dilation|groups|kernel") ? 1
               : Named(name, "size|shape")                    ? 2
                                                              : Pick(3);
      case TypeKind::FloatType:
        return 0.5;
      case TypeKind::NumberType:
        return 1 + Pick(2);
      case TypeKind::BoolType:
        return Pick(2) == 0;
      case TypeKind::ScalarTypeType:
        return type_;
      case TypeKind::StringType:
        return name == "reduce" ? (Pick(2) == 0 ? "mean" : "add") : "floor";
      case TypeKind::ListType: {
        const bool of_tensors =
            type->containedType(0)->isSubtypeOf(*c10::OptionalType::ofTensor());
        const bool of_sizes =
            type->containedType(0)->kind() == TypeKind::SymIntType;
        c10::impl::GenericList list(of_sizes ? c10::IntType::get()
                                             : type->containedType(0));
        for (int i = 0; i < (of_tensors || Named(name, "dim") ? 1 : length);
             ++i) {
          const std::optional<IValue> item =
              of_tensors ? std::optional<IValue>(Tensor(name))
                         : Make(type->containedType(0), name, 1);
          if (!item) return std::nullopt;
          list.push_back(*item);
        }
        return list;
      }
      default:
        return std::nullopt;
    }
  }

  std::mt19937 random_;
  const c10::Device device_;
  const int rank_;
  const c10::ScalarType type_;
  bool has_weight_ = false;
};

void Collect(const IValue& value, std::vector<at::Tensor>& tensors) {
  if (value.isTensor()) tensors.push_back(value.toTensor());
  if (!value.isList()) return;
  for (const IValue& item : value.toListRef()) Collect(item, tensors);
}

// The results, and then the arguments as the call left them.
absl::StatusOr<std::vector<at::Tensor>> Call(const c10::OperatorHandle& op,
                                             int number, c10::Device device) {
  return accel::CatchTorchErrors([&] {
    Recipe recipe(number, device);
    torch::jit::Stack stack;
    for (const c10::Argument& argument : op.schema().arguments())
      stack.push_back(recipe.Make(argument).value());
    const torch::jit::Stack arguments = stack;
    op.callBoxed(stack);
    std::vector<at::Tensor> tensors;
    for (const IValue& result : stack) Collect(result, tensors);
    for (const IValue& argument : arguments) Collect(argument, tensors);
    return tensors;
  });
}

std::string Difference(const c10::OperatorHandle& op,
                       const std::vector<at::Tensor>& expected,
                       const std::vector<at::Tensor>& found,
                       c10::Device device) {
  static const std::regex undefined(kUndefinedResults);
  const bool compare =
      !op.hasTag(at::Tag::nondeterministic_seeded) &&
      !std::regex_search(op.schema().name().substr(6), undefined);
  if (found.size() != expected.size()) return "another number of results";
  for (size_t i = 0; i < found.size(); ++i) {
    if (!expected[i].defined() || !found[i].defined()) continue;
    if (found[i].device() != device)
      return "a result on " + found[i].device().str();
    if (!compare) continue;
    if (found[i].sizes() != expected[i].sizes() ||
        found[i].dtype() != expected[i].dtype())
      return "another shape or type";
    if (!found[i].cpu().allclose(expected[i], 1e-4, 1e-5, /*equal_nan=*/true))
      return "other values";
    for (size_t j = 0; j < i; ++j) {
      if (expected[j].defined() && found[j].defined() &&
          expected[i].is_alias_of(expected[j]) !=
              found[i].is_alias_of(found[j]))
        return "other aliasing";
    }
  }
  return "";
}

struct Outcome {
  enum State : uint8_t { kUntried, kOnCpu, kOnDevice, kNoRecipe, kDone } state;
  int recipe;
  int crashes;
  char problem[200];

  void Note(const std::string& text) {
    problem[text.copy(problem, sizeof(problem) - 1)] = '\0';
  }
};

// Some kernels read past made-up arguments, so other values, like a crash, only
// count against an operator if no later recipe agrees.
void Try(const c10::OperatorHandle& op, c10::Device device, Outcome& outcome) {
  for (; outcome.recipe < kRecipes; ++outcome.recipe) {
    outcome.state = Outcome::kOnCpu;
    const auto expected = Call(op, outcome.recipe, c10::kCPU);
    // Comparing with themselves rules out results that cannot be read.
    if (!expected.ok() || expected->empty() ||
        !accel::CatchTorchErrors([&] {
           Difference(op, *expected, *expected, c10::kCPU);
         }).ok())
      continue;
    outcome.state = Outcome::kOnDevice;
    const auto found = Call(op, outcome.recipe, device);
    const auto problem = found.ok() ? accel::CatchTorchErrors([&] {
      return Difference(op, *expected, *found, device);
    })
                                    : found.status();
    outcome.Note(problem.ok() ? *problem
                              : std::string(problem.status().message()));
    if (problem.value_or("") != "other values") break;
  }
  outcome.state = outcome.recipe < kRecipes || outcome.problem[0] != '\0'
                      ? Outcome::kDone
                      : Outcome::kNoRecipe;
}

std::vector<c10::OperatorHandle> OperatorsInScope() {
  const std::regex out_of_scope(kOutOfScope);
  std::vector<c10::OperatorHandle> ops;
  for (const c10::OperatorName& name :
       c10::Dispatcher::singleton().getAllOpNames()) {
    const auto op = c10::Dispatcher::singleton().findSchema(name);
    if (op && name.getNamespace() == "aten" &&
        op->hasComputedKernelForDispatchKey(c10::DispatchKey::CPU) &&
        !std::regex_search(name.name.substr(6), out_of_scope)) {
      ops.push_back(*op);
    }
  }
  return ops;
}

// Picks up where the last child died.
[[noreturn]] void SweepInChild(const std::vector<c10::OperatorHandle>& ops,
                               Outcome* outcomes) {
  const accel::sim::ScopedMachine machine;
  std::ignore = freopen("/dev/null", "w", stderr);
  for (size_t i = 0; i < ops.size(); ++i) {
    alarm(20);
    Outcome& outcome = outcomes[i];
    if (outcome.state > Outcome::kOnDevice) continue;
    // An earlier operator may have damaged the heap, so a recipe gets a second
    // try.
    if (outcome.state != Outcome::kUntried && ++outcome.crashes % 2 == 0) {
      if (outcome.state == Outcome::kOnDevice) outcome.Note("it crashed");
      ++outcome.recipe;
    }
    Try(ops[i], machine.torch_device(), outcome);
  }
  _exit(0);
}

// Hardware differs from the CPU in the same ways: an argument or result that
// is always on the CPU, and float64 and named tensors on MPS.
bool DiffersOnHardwareToo(const std::string& name, const std::string& problem) {
  static const std::regex stays_on_cpu(
      "^(_pack_padded_sequence|tensor_split.tensor_indices|_shape_as_tensor|_"
      "to_cpu)");
  return std::regex_search(name, stays_on_cpu) ||
         problem.find("cannot be float64") != std::string::npos ||
         problem.find("named tensors only support") != std::string::npos;
}

TEST(Operators, GiveTheCpusResults) {
  at::set_num_threads(1);
  const std::vector<c10::OperatorHandle> ops = OperatorsInScope();
  auto* outcomes = static_cast<Outcome*>(
      mmap(nullptr, ops.size() * sizeof(Outcome), PROT_READ | PROT_WRITE,
           MAP_SHARED | MAP_ANONYMOUS, -1, 0));
  for (int status = 1, children = 0; status != 0; ++children) {
    ASSERT_LT(children, 1000);
    if (fork() == 0) SweepInChild(ops, outcomes);
    wait(&status);
  }
  int agreed = 0;
  int gaps = 0;
  for (size_t i = 0; i < ops.size(); ++i) {
    if (outcomes[i].state != Outcome::kDone) continue;
    const std::string name = c10::toString(ops[i].operator_name()).substr(6);
    const std::string problem = outcomes[i].problem;
    ++(problem.empty() ? agreed : gaps);
    if (!problem.empty() && !DiffersOnHardwareToo(name, problem))
      ADD_FAILURE() << name << ": " << problem;
  }
  std::cout << ops.size() << " operators: " << agreed << " agree, " << gaps
            << " differ, and no arguments were found for the rest\n";
  EXPECT_GT(agreed, 2000);
}

}  // namespace
