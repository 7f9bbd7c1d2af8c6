#include "accel/sim/torch/cuda/cuda_front_end.h"

#include <dlfcn.h>

#include <cstdint>
#include <cstring>
#include <optional>
#include <utility>

#include "ATen/Context.h"
#include "ATen/core/CachingHostAllocator.h"
#include "ATen/core/Tensor.h"
#include "c10/core/DeviceGuard.h"
#include "c10/cuda/CUDACachingAllocator.h"
#include "c10/cuda/CUDAStream.h"

#include "accel/sim/host/pages.h"
#include "accel/sim/report/modules.h"
#include "accel/sim/shims/cuda/capture.h"
#include "accel/sim/shims/cuda/device.h"
#include "accel/sim/shims/cuda/errors.h"
#include "accel/sim/shims/cuda/event.h"
#include "accel/sim/shims/cuda/idle_run.h"
#include "accel/sim/shims/cuda/stream.h"
#include "accel/sim/torch/cuda/custom_operators.h"
#include "accel/sim/torch/cuda/draws.h"
#include "accel/sim/torch/cuda/mapped_tensors.h"
#include "accel/sim/torch/operators/refusals.h"
#include "accel/sim/torch/operators/tensor_values.h"
#include "accel/sim/torch/operators/tensors.h"

namespace accel::sim::internal {
namespace {

namespace caching = c10::cuda::CUDACachingAllocator;

constinit thread_local bool are_waits_silent = false;

cuda::StreamHandle HandleOf(void* stream) {
  return static_cast<cuda::StreamHandle>(stream);
}

c10::cuda::CUDAStream CurrentTorchStream(const SimDevice& device) {
  return c10::cuda::getCurrentCUDAStream(TorchDevice(device).index());
}

void OnAllocatorEvent(const caching::TraceEntry& event) {
  // A forked child may drop a tensor, whose memory is still its parent's.
  if (cuda::TheMachine().drivers()[0]->forked()) return;
  const auto begin = static_cast<int64_t>(event.addr_);
  const auto bytes = static_cast<int64_t>(event.size_);
  ForeignAllocator& allocator = cuda::TheMachine().foreign_allocator();
  if (event.action_ == caching::TraceEntry::ALLOC) {
    const StreamRef stream = cuda::FindStream(HandleOf(event.stream_),
                                              cuda::DeviceAt(event.device_));
    // torch.compile also allocates in its graphs' pool between captures: for
    // their inputs, and again for results that a replay has already written.
    const bool is_in_private_pool =
        event.mempool_.first != 0 || event.mempool_.second != 0;
    allocator.AddBlock(stream, {begin, begin + bytes}, is_in_private_pool);
  } else if (event.action_ == caching::TraceEntry::FREE_REQUESTED) {
    allocator.RemoveBlock(cuda::DeviceAt(event.device_), begin);
    // During a capture, the allocator puts its events off.
    cuda::IsAnyCapturing() ? cuda::EndFreeOfBlock()
                           : cuda::BeginFreeOfBlock(begin, begin + bytes);
  } else if (event.action_ == caching::TraceEntry::FREE_COMPLETED) {
    cuda::EndFreeOfBlock();
  }
}

void CheckIsFound(bool is_found, const c10::DataPtr& memory) {
  if (is_found) return;
  if (cuda::TheMachine().host_memory().FindPinned(memory.get()))
    RefuseWork("this use of a device tensor over pinned memory");
  cuda::FailDevices(DeviceFailure::kIllegalAddress);
  ThrowCudaError(cuda::Failure(
      cuda::kIllegalAddress,
      c10::str("illegal memory access: a tensor on ", memory.device(),
               " points at memory that is freed, or no device's")));
}

// An event's query is put down to the pinned allocator, or to the program, by
// the library that it comes from. See sim/shims/cuda/event.cc.
void CheckPollersAreWhereExpected() {
  const void* const functions_of_allocator =
      *reinterpret_cast<void* const*>(at::getHostAllocator(c10::kCUDA));
  const bool is_query_shared =
      dlsym(dlopen("libtorch_cuda.so", RTLD_LAZY | RTLD_NOLOAD),
            "_ZNK3c104cuda9CUDAEvent5queryEv") != nullptr;
  if (is_query_shared ||
      !ModuleNamed("libtorch_cuda.so").Contains(functions_of_allocator))
    cuda::TheMachine().Stop(
        "in this build of torch, the simulator cannot tell the pinned "
        "allocator's queries of events from the program's");
}

class C10CudaFrontEnd final : public FrontEnd {
 public:
  StreamRef CurrentStreamOn(c10::Device device) override {
    // An operator's CUDA code has called one that must really run.
    if (cuda::IdleRun* const run = cuda::IdleRun::Current())
      run->Abandon(cuda::IdleRun::Stop::kNeedsMore);
    WatchCachingAllocator();
    ServeNewCustomOperators();
    const c10::cuda::CUDAStream stream =
        c10::cuda::getCurrentCUDAStream(device.index());
    return WithTorchErrors([&] {
      return cuda::StreamForWork(HandleOf(stream.stream()),
                                 cuda::DeviceAt(stream.device_index()));
    });
  }

  // By way of the guard, whose code is c10_cuda's and heeds
  // set_sync_debug_mode.
  void Synchronize(StreamRef stream) override {
    if (are_waits_silent)
      return WithTorchErrors([&] { cuda::WaitOnHost(stream); });
    CurrentTorchStream(*stream.device).unwrap().synchronize();
  }

  c10::DataPtr AllocateCopy(SimDevice& device, const void* result,
                            size_t bytes) override {
    c10::DataPtr block = AllocateBlock(device, bytes);
    if (bytes > 0 && result != nullptr)
      std::memcpy(DeviceBytes(block, Contents::kAreReplaced), result, bytes);
    return block;
  }

  DeviceAddress Locate(const c10::DataPtr& memory) override {
    if (IsMapped(memory.get())) return {AddressOf(memory.get())};
    const std::optional<DeviceMemory> found =
        cuda::TheMachine().addresses().Find(memory.get());
    CheckIsFound(found.has_value(), memory);
    return {AddressOf(memory.get()), found->allocation,
            found->segment.device->device};
  }

  char* BytesOf(const c10::Storage& storage) override {
    if (IsMapped(storage.data()))
      return static_cast<char*>(storage.data_ptr().get());
    char* const bytes = cuda::TheMachine().addresses().BytesAt(storage.data());
    CheckIsFound(bytes != nullptr, storage.data_ptr());
    return bytes;
  }

  void WillTouch(const at::Tensor& tensor) override {
    RemoteWork& remote = cuda::TheMachine().remote_work();
    if (remote.empty() || !HasMemory(tensor)) return;
    const Region region = RegionOf(tensor, AddressOf(tensor.storage().data()));
    WithTorchErrors([&] { remote.FinishUsesOf({region.begin, region.end()}); });
  }

  void WillReplace(const at::Tensor& tensor) override {
    if (HasMemory(tensor) && !ValuesAreOff() &&
        tensor.nbytes() == tensor.storage().nbytes() &&
        tensor.is_non_overlapping_and_dense() &&
        !IsMapped(tensor.storage().data()))
      DeviceBytes(tensor.storage().data_ptr(), Contents::kAreReplaced);
  }

  void Submit(StreamRef stream, const Operation& operation) override {
    if (cuda::IsCapturing(stream))
      RefuseWork(c10::str("capturing ", operation.name, " in a CUDA graph"));
    SubmitWithMappedTensors(stream, operation);
  }

  void RecordCopy(const at::Tensor& pinned, StreamRef stream,
                  HostCopy& copy) override {
    FinishHostFunctionsBeforeCopy(stream);
    const c10::Storage& storage = pinned.storage();
    copy.survives_free =
        at::getHostAllocator(c10::kCUDA)
            ->record_event(const_cast<void*>(pinned.const_data_ptr()),
                           storage.data_ptr().get_context(),
                           CurrentTorchStream(*stream.device));
    copy.is_freed = WatchForFree(storage);
  }

  at::Generator DefaultGenerator(c10::Device device) override {
    return at::globalContext().defaultGenerator(device);
  }

  at::Generator HostGenerator(const at::Generator& on_device) override {
    return GeneratorOf(
        Resolve(Draw(on_device, kOffsetOfOneDraw), on_device.device()));
  }
};

}  // namespace

FrontEnd& CudaFrontEnd() {
  static auto* const front_end = new C10CudaFrontEnd;
  return *front_end;
}

std::function<bool()> WatchForFree(const c10::Storage& storage) {
  // Locking the storage could make this its last owner, and free it under the
  // machine's lock. A weak reference keeps its fields readable.
  return [weak = storage.getWeakStorageImpl(), data = storage.data()] {
    return weak.expired() ||
           weak._unsafe_get_target()->_mutable_data_ptr_no_checks().get() !=
               data;
  };
}

SilentWaitsScope::SilentWaitsScope()
    : outer_(std::exchange(are_waits_silent, true)) {}

SilentWaitsScope::~SilentWaitsScope() { are_waits_silent = outer_; }

void ThrowCudaError(const cuda::Failure& failure) {
  throw c10::AcceleratorError({__func__, __FILE__, __LINE__}, failure.code(),
                              c10::str("CUDA error: ", cuda::WordsOf(failure),
                                       " (code ", failure.code(), ")"));
}

c10::DataPtr AllocateBlock(SimDevice& device, size_t bytes) {
  CheckForFault(TorchDevice(device), bytes);
  const c10::DeviceGuard current(TorchDevice(device));
  return caching::get()->allocate(bytes);
}

char* DeviceBytes(const c10::DataPtr& memory, Contents contents) {
  char* const bytes = WithTorchErrors([&] {
    return cuda::TheMachine().remote_work().BytesAt(memory.get(), contents);
  });
  CheckIsFound(bytes != nullptr, memory);
  return bytes;
}

void FinishHostFunctionsBeforeCopy(StreamRef stream) {
  if (cuda::IsCapturing(stream)) return;
  cuda::TheMachine().streams().FinishHostTasksEarly(
      stream, "a tensor's copy with pinned memory");
}

void WatchCachingAllocator() {
  [[maybe_unused]] static const bool is_watching = [] {
    at::globalContext().lazyInitDevice(c10::kCUDA);
    CheckPollersAreWhereExpected();
    // Its blocks come one by one from the stand-ins, which tell the machine.
    if (caching::name() == "cudaMallocAsync") return true;
    if (caching::name() != "native")
      RefuseWork("the CUDA allocator " + caching::name(),
                 "; use the native one");
    caching::attachAllocatorTraceTracker(OnAllocatorEvent);
    return true;
  }();
}

void CheckForFault(c10::Device device, size_t bytes) {
  if (bytes == 0) return;
  ThrowIfError(cuda::TheMachine().foreign_allocator().CheckForFault(
      cuda::DeviceAt(device.index()), static_cast<int64_t>(bytes)));
}

}  // namespace accel::sim::internal
