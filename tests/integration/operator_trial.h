// Judges one operator with one recipe. The oracle is the CPU's own kernel: what
// it returns, which arguments it changes, and which ones its results depend on.
#pragma once

#include <algorithm>
#include <complex>
#include <functional>
#include <map>
#include <regex>
#include <set>
#include <string>
#include <vector>

#include "ATen/ATen.h"
#include "ATen/CPUGeneratorImpl.h"
#include "ATen/core/dispatch/Dispatcher.h"

#include "accel/device/torch/errors.h"
#include "accel/examples/hazards/streams.h"
#include "accel/sim/machine/active_machine.h"
#include "accel/sim/report/stack.h"
#include "accel/tests/integration/operator_recipe.h"
#include "accel/tests/integration/padded_allocator.h"

namespace sweep {

// Their results are, in part, memory that was never written.
inline constexpr const char* kUndefinedResults =
    "empty|resize|dep_token|^_?ctc_loss|batch_norm|_embedding_bag|^_?linalg_.*_"
    "ex$|lstsq|"
    "^_linalg_|^rrelu|unique|^set";

// The machine gets these in place of real stacks. A hazard's first line is then
// the number of the argument that the side stream was touching.
class ArgumentStack final : public accel::sim::internal::Stack {
 public:
  static inline int current = 0;

  static const Stack* Capture() {
    static auto* const stacks = new std::map<int, ArgumentStack>;
    return &stacks->try_emplace(current, current).first->second;
  }
  static std::string Location(size_t argument) {
    return "argument:" + std::to_string(argument + 1);
  }

  explicit ArgumentStack(int argument) : argument_(argument) {}

 private:
  std::vector<accel::sim::internal::Frame> Resolve() const override {
    return {{.file = "argument",
             .line = argument_ + 1,
             .owner = accel::sim::internal::Frame::Owner::kUser}};
  }

  const int argument_;
};

class Trial {
 public:
  Trial(const c10::OperatorHandle& op, int recipe) : op_(op), recipe_(recipe) {
    static const std::regex undefined(kUndefinedResults);
    has_defined_results_ =
        !std::regex_search(op.schema().name().substr(6), undefined);
  }

  // Whether the CPU takes these arguments, and stays within their memory.
  bool RunOnCpu() {
    const int overruns = ScopedPadding::overruns();
    const bool is_valid =
        accel::CatchTorchErrors([&] {
          const ScopedPadding zeros(0);
          expected_ = Call(c10::kCPU);
          if (expected_.results.empty() && expected_.arguments.empty())
            return false;
          for (const unsigned char fill : {0x01, 0x3F, 0xC1}) {
            const ScopedPadding other(fill);
            if (!Difference(Call(c10::kCPU), c10::kCPU, has_defined_results_)
                     .empty())
              return false;
          }
          return ScopedPadding::overruns() == overruns;
        }).value_or(false);
    if (is_valid) FindReads();
    return is_valid;
  }

  // Returns what is wrong, or nothing.
  std::string RunOnDevice(c10::Device device) {
    const absl::StatusOr<std::string> problem = accel::CatchTorchErrors([&] {
      const bool compare =
          has_defined_results_ && !op_.hasTag(at::Tag::nondeterministic_seeded);
      std::string found = Difference(Call(device), device, compare);
      for (const auto& hazard :
           accel::sim::internal::ActiveMachine()->TakeHazards()) {
        if (hazard.kind == accel::sim::HazardKind::kDevicePointer)
          found = "the host touches device memory";
      }
      if (found.empty()) found = CheckAccesses(device);
      if (found.empty()) found = CheckOutOfMemory(device);
      return found;
    });
    return problem.ok() ? *problem : std::string(problem.status().message());
  }

  // How many of the CPU's reads and writes the device was held to.
  int accesses_checked() const { return accesses_checked_; }

 private:
  using Tensors = std::vector<at::Tensor>;

  struct Outputs {
    Tensors results;
    std::vector<std::complex<double>> numbers;
    // The tensor arguments, as the call left them.
    Tensors arguments;
    // For each of those: whether the schema lets it be written, and whether its
    // memory changed.
    std::vector<bool> is_mutable;
    std::vector<bool> changed;
  };

  static void Collect(const c10::IValue& value, Tensors& tensors) {
    if (value.isTensor()) tensors.push_back(value.toTensor());
    if (!value.isList()) return;
    for (const c10::IValue& item : value.toListRef()) Collect(item, tensors);
  }

  static bool Same(const at::Tensor& a, const at::Tensor& b) {
    return a.sizes() == b.sizes() && a.dtype() == b.dtype() &&
           a.cpu().allclose(b.cpu(), 1e-4, 1e-5, /*equal_nan=*/true);
  }

  // `prepare` may change the tensor arguments first.
  Outputs Call(
      c10::Device device,
      const std::function<void(const Tensors&)>& prepare = nullptr) const {
    Recipe recipe(recipe_, device);
    Outputs outputs;
    torch::jit::Stack stack;
    for (const c10::Argument& argument : op_.schema().arguments()) {
      Collect(stack.emplace_back(recipe.Make(argument).value()),
              outputs.arguments);
      outputs.is_mutable.resize(
          outputs.arguments.size(),
          argument.alias_info() != nullptr && argument.alias_info()->isWrite());
    }
    if (prepare) prepare(outputs.arguments);
    // A view keeps its shape even if the operator changes the argument's.
    std::vector<std::pair<at::Tensor, at::Tensor>> views_and_copies;
    if (device.is_cpu()) {
      for (const at::Tensor& argument : outputs.arguments)
        views_and_copies.emplace_back(argument.detach(), argument.clone());
      at::Generator(at::detail::getDefaultCPUGenerator()).set_current_seed(1);
    }
    op_.callBoxed(stack);
    for (const auto& [view, copy] : views_and_copies)
      outputs.changed.push_back(!Same(view, copy));
    for (const c10::IValue& result : stack) {
      Collect(result, outputs.results);
      if (result.isScalar())
        outputs.numbers.emplace_back(result.toScalar().toComplexDouble());
    }
    return outputs;
  }

  static Tensors AllTensors(const Outputs& outputs) {
    Tensors tensors = outputs.results;
    tensors.insert(tensors.end(), outputs.arguments.begin(),
                   outputs.arguments.end());
    return tensors;
  }

  static bool SameNumbers(const Outputs& a, const Outputs& b) {
    return std::ranges::equal(a.numbers, b.numbers, [](auto x, auto y) {
      return !(std::abs(x - y) > 1e-5);
    });
  }

  std::string Difference(const Outputs& outputs, c10::Device device,
                         bool compare) const {
    const Tensors expected = AllTensors(expected_);
    const Tensors found = AllTensors(outputs);
    if (found.size() != expected.size()) return "another number of results";
    if (compare && !SameNumbers(outputs, expected_)) return "another number";
    for (size_t i = 0; i < found.size(); ++i) {
      if (!expected[i].defined() || !found[i].defined()) continue;
      if (found[i].device() != device)
        return "a result on " + found[i].device().str();
      if (!compare) continue;
      if (!Same(found[i], expected[i])) return "another shape, type or value";
      for (size_t j = 0; j < i; ++j) {
        if (expected[j].defined() && found[j].defined() &&
            expected[i].is_alias_of(expected[j]) !=
                found[i].is_alias_of(found[j]))
          return "other aliasing";
      }
    }
    return "";
  }

  // A lazy clone counts too, since it shares its memory until it is written.
  static bool SharesMemory(const at::Tensor& result,
                           const at::Tensor& argument) {
    return result.defined() &&
           result.storage().data() == argument.storage().data();
  }

  bool IsView(const at::Tensor& result) const {
    return std::ranges::any_of(expected_.arguments,
                               [&](const at::Tensor& argument) {
                                 return SharesMemory(result, argument);
                               });
  }

  // Whether the CPU gave values to an out argument that was empty.
  bool IsFilled(size_t i, const Tensors& before) const {
    return has_defined_results_ && before[i].numel() == 0 &&
           expected_.arguments[i].numel() > 0;
  }

  // An argument is read if changing its values changes what the operator gives.
  void FindReads() {
    const ScopedPadding zeros(0);
    const size_t count = expected_.arguments.size();
    is_read_.assign(count, false);
    for (size_t i = 0; has_defined_results_ && i < count; ++i) {
      if (expected_.is_mutable[i]) continue;
      is_read_[i] =
          accel::CatchTorchErrors([&] {
            const Outputs other =
                Call(c10::kCPU,
                     [i](const Tensors& arguments) { arguments[i].zero_(); });
            bool differs = !SameNumbers(other, expected_) ||
                           other.results.size() != expected_.results.size();
            for (size_t j = 0; !differs && j < other.results.size(); ++j) {
              const at::Tensor& result = expected_.results[j];
              differs = result.defined() && !IsView(result) &&
                        !Same(other.results[j], result);
            }
            for (size_t j = 0; !differs && j < count; ++j) {
              differs =
                  expected_.is_mutable[j] &&
                  !expected_.arguments[j].is_alias_of(expected_.arguments[i]) &&
                  !Same(other.arguments[j], expected_.arguments[j]);
            }
            return differs;
          }).value_or(true);
    }
  }

  // Has a side stream read or write every argument, runs the operator without
  // waiting for that, and returns the locations of the hazards.
  std::set<std::string> RacesWithSideStream(
      c10::Device device, bool side_writes,
      std::vector<bool>& is_written) const {
    // On XPU, every 32nd new stream would be the current one.
    static const c10::Stream side = gallery::NewStream(device);
    const c10::impl::VirtualGuardImpl guard(device.type());
    is_written = expected_.changed;
    std::vector<const void*> addresses;
    const Outputs outputs = Call(device, [&](const Tensors& arguments) {
      for (size_t i = 0; i < arguments.size(); ++i) {
        if (!IsFilled(i, arguments)) continue;
        arguments[i].resize_(expected_.arguments[i].sizes()).zero_();
        is_written[i] = true;
      }
      guard.synchronizeDevice(device.index());
      accel::sim::internal::ActiveMachine()->TakeHazards();
      const c10::StreamGuard on_side(side);
      for (size_t i = 0; i < arguments.size(); ++i) {
        addresses.push_back(arguments[i].storage().data());
        ArgumentStack::current = static_cast<int>(i);
        const at::Tensor copy = arguments[i].clone();
        if (side_writes) arguments[i].copy_(copy);
      }
    });
    guard.synchronizeDevice(device.index());
    // An output that had to grow was written in its new memory.
    for (size_t i = 0; i < addresses.size(); ++i) {
      if (outputs.arguments[i].storage().data() != addresses[i])
        is_written[i] = false;
    }
    std::set<std::string> locations;
    for (const auto& hazard :
         accel::sim::internal::ActiveMachine()->TakeHazards())
      locations.insert(hazard.first.location);
    return locations;
  }

  std::string CheckAccesses(c10::Device device) {
    // With a single queue, nothing can race.
    if (device.is_mps()) return "";
    std::vector<bool> is_written;
    const std::set<std::string> written =
        RacesWithSideStream(device, /*side_writes=*/false, is_written);
    const std::set<std::string> touched =
        RacesWithSideStream(device, /*side_writes=*/true, is_written);
    const bool is_view =
        !expected_.results.empty() && !expected_.arguments.empty() &&
        std::ranges::all_of(expected_.results,
                            [this](const at::Tensor& result) {
                              return SharesMemory(result,
                                                  expected_.arguments[0]);
                            }) &&
        std::ranges::count(expected_.is_mutable, true) == 0;
    for (size_t i = 0; i < is_written.size(); ++i) {
      const std::string argument = ArgumentStack::Location(i);
      if (is_written[i] && !written.contains(argument))
        return "the checker misses a write to " + argument;
      if (is_read_[i] && !touched.contains(argument))
        return "the checker misses a read of " + argument;
      if (written.contains(argument) && !is_written[i] &&
          !expected_.is_mutable[i])
        return "the checker invents a write to " + argument;
      if (is_view && !is_read_[i] && !is_written[i] && i == 0 &&
          touched.contains(argument))
        return "the checker invents a read of " + argument;
      accesses_checked_ += is_written[i] || is_read_[i] ? 1 : 0;
    }
    return "";
  }

  // A composite operator may stop halfway on hardware too, but a kernel may
  // not.
  std::string CheckOutOfMemory(c10::Device device) const {
    if (!op_.hasKernelForDispatchKey(c10::DispatchKey::CPU)) return "";
    accel::sim::internal::Machine& machine =
        *accel::sim::internal::ActiveMachine();
    for (int allocation = 1;; ++allocation) {
      Tensors arguments;
      Tensors copies;
      const absl::Status status = accel::CatchTorchErrors([&] {
        Call(device, [&](const Tensors& made) {
          arguments = made;
          // The first output has its size already, and any others must grow.
          const size_t first = std::ranges::find(expected_.is_mutable, true) -
                               expected_.is_mutable.begin();
          if (first < made.size() && IsFilled(first, made))
            made[first].resize_(expected_.arguments[first].sizes()).zero_();
          for (const at::Tensor& argument : made)
            copies.push_back(argument.cpu());
          machine.SetFaults({.fail_allocation = allocation}).IgnoreError();
        });
      });
      machine.SetFaults({}).IgnoreError();
      if (!absl::IsResourceExhausted(status))
        return std::string(status.message());
      if (!std::ranges::equal(arguments, copies, Same))
        return "running out of memory changes an argument";
    }
  }

  const c10::OperatorHandle op_;
  const int recipe_;
  bool has_defined_results_;
  Outputs expected_;
  std::vector<bool> is_read_;
  int accesses_checked_ = 0;
};

}  // namespace sweep
