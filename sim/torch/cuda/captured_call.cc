#include "accel/sim/torch/cuda/captured_call.h"

#include <sys/mman.h>

#include <cstdint>
#include <cstring>
#include <map>
#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "c10/core/AutogradState.h"

#include "accel/sim/host/pages.h"
#include "accel/sim/machine/active_machine.h"
#include "accel/sim/shims/cuda/capture.h"
#include "accel/sim/shims/cuda/device.h"
#include "accel/sim/torch/cuda/captured_pinned.h"
#include "accel/sim/torch/cuda/cuda_front_end.h"
#include "accel/sim/torch/cuda/draws.h"
#include "accel/sim/torch/operators/boxed_values.h"
#include "accel/sim/torch/operators/refusals.h"
#include "accel/sim/torch/operators/tensors.h"

namespace accel::sim::internal {
namespace {

using Arguments = torch::jit::Stack;

struct CapturedCall {
  StackKernel kernel;
  // Its device tensors own no memory.
  Arguments arguments;
  // The blocks of its results, with their sizes, as they were allocated.
  std::vector<std::pair<void*, size_t>> results;
  // A block may have a new owner by the time of a replay.
  std::map<const void*, DeviceAddress> places;
  std::vector<at::PhiloxCudaState> draws;
  // Set for a copy with the host.
  cuda::Runner check_pinned;
  c10::impl::LocalDispatchKeySet keys = c10::impl::tls_local_dispatch_key_set();
  c10::AutogradState autograd = c10::AutogradState::get_tls_state();
};

// Makes tensors that point at the memory of others, and own none. Those that
// are one tensor, or share a storage, still do.
class Borrower {
 public:
  at::Tensor operator()(const at::Tensor& tensor) {
    if (tensor._is_zerotensor()) return tensor;
    if (tensor.layout() != c10::kStrided || tensor.is_nested())
      RefuseWork("capturing a sparse or nested tensor in a CUDA graph");
    const c10::Storage& owner = tensor.storage();
    c10::Storage& storage = storages_[owner.unsafeGetStorageImpl()];
    if (!storage)
      storage = {c10::Storage::use_byte_size_t(), owner.nbytes(),
                 c10::DataPtr(const_cast<void*>(owner.data()), owner.device()),
                 owner.allocator(), owner.resizable()};
    at::Tensor& borrowed = tensors_[tensor.unsafeGetTensorImpl()];
    if (!borrowed.defined()) borrowed = ViewOver(storage, tensor);
    return borrowed;
  }

 private:
  std::map<const void*, c10::Storage> storages_;
  std::map<const void*, at::Tensor> tensors_;
};

// `on_host` gives what takes the place of a CPU tensor.
template <typename OnHost>
Arguments Borrowed(Arguments arguments, OnHost on_host) {
  Borrower borrow;
  for (c10::IValue& value : arguments)
    ChangeTensors(value, [&](at::Tensor& tensor) {
      tensor = tensor.is_cpu() ? on_host(tensor) : borrow(tensor);
    });
  return arguments;
}

at::Tensor ValueNow(const at::Tensor& host) {
  at::Tensor copy = host.clone();
  // A Python number takes part in type promotion as a number.
  if (host.unsafeGetTensorImpl()->is_wrapped_number())
    copy.unsafeGetTensorImpl()->set_wrapped_number(true);
  return copy;
}

// What a rehearsal and a replay have in common.
class GraphFrontEnd : public FrontEnd {
 public:
  explicit GraphFrontEnd(StreamRef stream) : stream_(stream) {}

  StreamRef CurrentStreamOn(c10::Device device) override {
    if (device.has_index() && device != TorchDevice(*stream_.device))
      RefuseWork("a CUDA graph on several devices");
    return stream_;
  }
  void Synchronize(StreamRef stream) override {
    CudaFrontEnd().Synchronize(stream);
  }
  // The host allocator is told of a copy once, when it is captured.
  void RecordCopy(const at::Tensor& /*pinned*/, StreamRef stream,
                  HostCopy& copy) override {
    FinishHostFunctionsBeforeCopy(stream);
    copy.survives_free = true;
  }
  bool NeedsUndo() const override { return false; }
  at::Generator DefaultGenerator(c10::Device device) override {
    return CudaFrontEnd().DefaultGenerator(device);
  }

 protected:
  const StreamRef stream_;
  size_t next_draw_ = 0;
};

class Rehearsal final : public GraphFrontEnd {
 public:
  Rehearsal(StreamRef stream, CapturedCall& call)
      : GraphFrontEnd(stream), call_(call) {}

  // The inputs' values do not exist yet. Zeros suit an index, and ones suit a
  // divisor or a probability. Values that must add up may be in memory already.
  void Run(Arguments& stack) {
    const FrontEndScope scope(this);
    const Arguments arguments = stack;
    try {
      call_.kernel(stack);
    } catch (const c10::Error&) {
      for (const auto fill : {FillWithOnes, FillFromDevice}) {
        stack = arguments;
        if (TryAgain(stack, fill)) return;
      }
      throw;
    }
  }

  // A copy with the host needs no rehearsal, and one would change host memory.
  void NoteCopy(const at::Tensor& target, const at::Tensor& source,
                bool non_blocking) {
    const at::Tensor& host = source.is_cpu() ? source : target;
    if (!non_blocking) Synchronize(stream_);
    TORCH_CHECK(
        IsPinned(host.storage().data()) && host.is_non_overlapping_and_dense(),
        "during CUDA graph capture, a copy's CPU tensor must be pinned and "
        "dense");
    source.expand(target.sizes());
    HostCopy unused;
    CudaFrontEnd().RecordCopy(host, stream_, unused);
    call_.check_pinned = CheckerOfPinned(
        host, source.is_cpu() ? Action::kReads : Action::kWrites);
    const FrontEndScope scope(this);
    name = "aten::copy_";
    AddAccess(accesses, source.is_cpu() ? target : source,
              source.is_cpu() ? Action::kWrites : Action::kReads);
  }

  void Note(std::string_view op, const Footprint& footprint) {
    const FrontEndScope scope(this);
    name = op;
    for (const auto& [tensor, action] : footprint.uses)
      AddAccess(accesses, tensor, action);
  }

  c10::DataPtr AllocateCopy(SimDevice& device, const void* /*result*/,
                            size_t bytes) override {
    c10::DataPtr block = AllocateBlock(device, bytes);
    call_.results.emplace_back(block.get(), bytes);
    return block;
  }

  DeviceAddress Locate(const c10::DataPtr& memory) override {
    return call_.places[memory.get()] = CudaFrontEnd().Locate(memory);
  }

  char* BytesOf(const c10::Storage& storage) override {
    return scratch_
        .try_emplace({storage.data(), storage.nbytes()}, storage.nbytes() + 1)
        .first->second.bytes();
  }

  void Submit(StreamRef /*stream*/, const Operation& operation) override {
    name = operation.name;
    accesses.insert(accesses.end(), operation.accesses.begin(),
                    operation.accesses.end());
  }

  at::Generator HostGenerator(const at::Generator& on_device) override {
    const FrontEndScope eager(nullptr);
    if (next_draw_++ == call_.draws.size()) {
      call_.draws.push_back(Draw(on_device, kOffsetOfOneDraw));
      TORCH_CHECK(
          call_.draws.back().captured_,
          "a captured operator's generator is not the current device's");
    }
    return GeneratorOf({});
  }

  // Empty if the kernel had nothing to do.
  std::string_view name;
  Accesses accesses;

 private:
  // Zeros. Pages that the kernel does not touch cost nothing, so there may be
  // more than the host has.
  class Scratch {
   public:
    explicit Scratch(size_t count)
        : count_(count),
          pages_(mmap(nullptr, count, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0)) {
      TORCH_CHECK(pages_ != MAP_FAILED,
                  "the host has no memory for a graph's capture");
    }
    Scratch(const Scratch&) = delete;
    Scratch& operator=(const Scratch&) = delete;
    ~Scratch() {
      ActiveMachine()->values().Note(bytes(), static_cast<int64_t>(count_),
                                     Knowledge::kKnown);
      munmap(pages_, count_);
    }

    char* bytes() const { return static_cast<char*>(pages_); }

   private:
    size_t count_;
    void* pages_;
  };

  static void FillWithOnes(const at::Tensor& tensor) {
    HostAlias(tensor, /*writes=*/false).fill_(1);
  }

  static void FillFromDevice(const at::Tensor& tensor) {
    const c10::Storage& storage = tensor.storage();
    std::memcpy(HostBytes(storage, /*writes=*/false),
                CudaFrontEnd().BytesOf(storage), storage.nbytes());
  }

  bool TryAgain(Arguments& stack, void (*fill)(const at::Tensor&)) {
    // Only a failure of the CPU's kernel can be down to the values.
    if (!call_.results.empty() || !name.empty() || scratch_.empty())
      return false;
    next_draw_ = 0;
    try {
      for (const c10::IValue& value : stack)
        ForEachTensor(value, [&](const at::Tensor& tensor) {
          const CpuScope on_cpu(*stream_.device);
          if (!tensor.is_cpu() && HasMemory(tensor)) fill(tensor);
        });
      call_.kernel(stack);
      return true;
    } catch (const c10::Error&) {
      return false;
    }
  }

  CapturedCall& call_;
  std::map<std::pair<const void*, size_t>, Scratch> scratch_;
};

class Replay final : public GraphFrontEnd {
 public:
  Replay(StreamRef stream, const CapturedCall& call)
      : GraphFrontEnd(stream), call_(call) {}

  void Run() {
    const FrontEndScope scope(this);
    const c10::impl::ForceDispatchKeyGuard keys(call_.keys);
    const c10::AutogradState outer = c10::AutogradState::get_tls_state();
    const absl::Cleanup restore = [&outer] {
      c10::AutogradState::set_tls_state(outer);
    };
    c10::AutogradState::set_tls_state(call_.autograd);
    // A kernel may resize its arguments, so each replay has tensors of its own.
    Arguments stack =
        Borrowed(call_.arguments, [](const at::Tensor& host) { return host; });
    call_.kernel(stack);
  }

  c10::DataPtr AllocateCopy(SimDevice& device, const void* result,
                            size_t bytes) override {
    TORCH_CHECK(
        next_result_ < call_.results.size() &&
            call_.results[next_result_].second == bytes,
        "the size of a result in a CUDA graph depends on its inputs' values");
    c10::DataPtr block(call_.results[next_result_++].first,
                       TorchDevice(device));
    if (bytes > 0 && result != nullptr)
      std::memcpy(DeviceBytes(block, Contents::kAreReplaced), result, bytes);
    return block;
  }

  DeviceAddress Locate(const c10::DataPtr& memory) override {
    const auto known = call_.places.find(memory.get());
    return known != call_.places.end() ? known->second
                                       : CudaFrontEnd().Locate(memory);
  }

  char* BytesOf(const c10::Storage& storage) override {
    return CudaFrontEnd().BytesOf(storage);
  }
  void WillTouch(const at::Tensor& tensor) override {
    CudaFrontEnd().WillTouch(tensor);
  }

  at::Generator HostGenerator(const at::Generator& /*on_device*/) override {
    return GeneratorOf(
        Resolve(call_.draws.at(next_draw_++), TorchDevice(*stream_.device)));
  }

 private:
  const CapturedCall& call_;
  size_t next_result_ = 0;
};

void AddToGraph(StreamRef stream, const Rehearsal& rehearsal,
                const std::shared_ptr<const CapturedCall>& call) {
  ForgetWritesToGenerator();
  if (rehearsal.name.empty()) return;
  const auto replay = [call](StreamRef on) {
    if (call->check_pinned) call->check_pinned(on);
    try {
      Replay(on, *call).Run();
    } catch (const c10::Error& error) {
      cuda::RequireNoStickyError();
      cuda::FailDevices(DeviceFailure::kLaunchFailure);
      throw cuda::Failure(cuda::kLaunchFailure, error.what_without_backtrace());
    }
  };
  WithTorchErrors([&] {
    cuda::AddNode(stream, rehearsal.name, rehearsal.accesses, replay);
  });
}

}  // namespace

void CaptureCall(StreamRef stream, Arguments& stack, StackKernel kernel,
                 bool is_copy) {
  const CallSite site(CaptureCallSite());
  const auto call = std::make_shared<CapturedCall>(
      CapturedCall{std::move(kernel), is_copy ? Borrowed(stack, Borrower())
                                              : Borrowed(stack, ValueNow)});
  Rehearsal rehearsal(stream, *call);
  if (is_copy && stack[0].toTensor().numel() > 0 &&
      stack[0].toTensor().is_cpu() != stack[1].toTensor().is_cpu()) {
    rehearsal.NoteCopy(stack[0].toTensor(), stack[1].toTensor(),
                       stack[2].toBool());
    stack.resize(1);
  } else {
    rehearsal.Run(stack);
  }
  AddToGraph(stream, rehearsal, call);
}

void CaptureAcceptedCall(std::string_view name, const Footprint& footprint,
                         c10::ArrayRef<c10::IValue> values,
                         StackKernel kernel) {
  const auto call = std::make_shared<CapturedCall>(
      CapturedCall{std::move(kernel), Borrowed(values.vec(), ValueNow)});
  Rehearsal rehearsal(footprint.stream, *call);
  rehearsal.Note(name, footprint);
  AddToGraph(footprint.stream, rehearsal, call);
}

}  // namespace accel::sim::internal
