// Sweeps the dispatcher's table. Each ATen operator is called with arguments
// made up from its schema until the CPU accepts some, and those alone decide.
// Made-up arguments can crash a CPU kernel, so the work is done in child
// processes.
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <fstream>
#include <regex>
#include <set>
#include <string>
#include <vector>

#include "ATen/Parallel.h"
#include "gmock/gmock.h"
#include "torch/headeronly/version.h"

#include "accel/device/torch/convert.h"
#include "accel/sim/torch/plugin/install.h"
#include "accel/tests/integration/operator_trial.h"

namespace sweep {
namespace {

// Kinds of tensor that the simulator lacks, other back ends' own operators,
// and operators that are not about a device's data.
const char* const kOutOfScope =
    "sparse|coalesce|_csr|_csc|_bsr|_bsc|nested|jagged|quantiz|q_per_|q_scale|"
    "q_zero|_qparams|fbgemm|mkldnn|cudnn|miopen|nnpack|_mps|to_dense|"
    "pin_memory|is_pinned|^_test_|^_make_dual|^_fw_primal|^_print|^_assert|"
    "record_stream|set_data|_dimI|_dimV|^get_device|^_backward|^backward$|"
    "cpu_fallback|^_foobar|^_version$";

// What the children share with the parent, for one operator.
struct Outcome {
  enum State : uint8_t { kUntried, kOnCpu, kOnDevice, kNoRecipe, kDone } state;
  int recipe;
  int crashes;
  int accesses_checked;
  char problem[200];

  void Finish(const std::string& text) {
    problem[text.copy(problem, sizeof(problem) - 1)] = '\0';
    state = kDone;
  }
};

void Try(const c10::OperatorHandle& op, c10::Device device, Outcome& outcome) {
  for (; outcome.recipe < kRecipes; ++outcome.recipe) {
    outcome.state = Outcome::kOnCpu;
    Trial trial(op, outcome.recipe);
    if (!trial.RunOnCpu()) continue;
    outcome.state = Outcome::kOnDevice;
    const std::string problem = trial.RunOnDevice(device);
    outcome.accesses_checked = trial.accesses_checked();
    return outcome.Finish(problem);
  }
  outcome.state = Outcome::kNoRecipe;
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

std::string MachineSpec() {
  return accel::Environment::OfProcess().Get("ACCEL_TEST_MACHINE").value();
}

// Picks up where the last child died.
[[noreturn]] void SweepInChild(const std::vector<c10::OperatorHandle>& ops,
                               Outcome* outcomes) {
  const auto machine =
      accel::sim::internal::Machine::Create(MachineSpec(), {}, {}, nullptr,
                                            ArgumentStack::Capture)
          .value();
  if (!accel::sim::internal::StartMachine(machine).ok()) std::abort();
  const c10::Device device =
      accel::ToTorch(machine->drivers()[0]->devices()[0]->device).value();
  std::ignore = freopen("/dev/null", "w", stderr);
  for (size_t i = 0; i < ops.size(); ++i) {
    alarm(20);
    Outcome& outcome = outcomes[i];
    // An earlier operator may have damaged the heap, so a crash counts only
    // when it happens again in a fresh process.
    const bool crashed =
        outcome.state == Outcome::kOnCpu || outcome.state == Outcome::kOnDevice;
    if (crashed && ++outcome.crashes % 2 == 0) {
      if (outcome.state == Outcome::kOnDevice) outcome.Finish("it crashed");
      ++outcome.recipe;
    }
    if (outcome.state <= Outcome::kOnDevice) Try(ops[i], device, outcome);
  }
  _exit(0);
}

// Hardware differs from the CPU in the same ways: an argument or result that
// is always on the CPU, a kernel that reads its tensor on the host, an operator
// or a type that the vendor lacks, and named tensors on MPS.
bool DiffersOnHardwareToo(const std::string& name, const std::string& problem) {
  static const std::regex stays_on_cpu(
      "^(_pack_padded_sequence|tensor_split.tensor_indices|_shape_as_tensor|_"
      "reshape_from_tensor|_"
      "to_cpu|_saturate_weight_to_fp16)");
  return std::regex_search(name, stays_on_cpu) ||
         problem.find("cannot be float64") != std::string::npos ||
         problem.find("not currently implemented for the") !=
             std::string::npos ||
         problem.find("' on CUDA") != std::string::npos ||
         problem.find("named tensors only support") != std::string::npos;
}

// Those of the pinned LibTorch. Each line is a vendor and an operator.
std::set<std::string> OperatorsKnownToDiffer() {
  std::ifstream file("tests/integration/operators_that_differ.txt");
  std::set<std::string> names;
  for (std::string vendor, name; file >> vendor >> name;) {
    if (MachineSpec().starts_with(vendor)) names.insert(name);
  }
  return names;
}

TEST(Operators, DoWhatTheCpusDo) {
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
  std::set<std::string> differing;
  int accesses = 0;
  for (size_t i = 0; i < ops.size(); ++i) {
    if (outcomes[i].state != Outcome::kDone) continue;
    const std::string name = c10::toString(ops[i].operator_name()).substr(6);
    const std::string problem = outcomes[i].problem;
    agreed += problem.empty() ? 1 : 0;
    if (!problem.empty()) differing.insert(name);
    accesses += outcomes[i].accesses_checked;
    if (!problem.empty() && !DiffersOnHardwareToo(name, problem))
      ADD_FAILURE() << name << ": " << problem;
  }
  std::cout << ops.size() << " operators: " << agreed << " agree, "
            << differing.size()
            << " differ, and no arguments were found for the rest; " << accesses
            << " reads and writes were checked\n";
  if (TORCH_VERSION_MAJOR == 2 && TORCH_VERSION_MINOR == 14) {
    EXPECT_THAT(differing, ::testing::ContainerEq(OperatorsKnownToDiffer()));
  }
  EXPECT_GT(agreed, 2000);
  if (!MachineSpec().starts_with("mps")) {
    EXPECT_GT(accesses, 3000);
  }
}

}  // namespace
}  // namespace sweep
