#include "accel/sim/shims/cuda/kernel_run.h"

#include <algorithm>
#include <cstdio>
#include <map>
#include <optional>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

#include "accel/base/text.h"
#include "accel/sim/machine/active_machine.h"
#include "accel/sim/report/kernel_stack.h"
#include "accel/sim/report/wording.h"
#include "accel/sim/shims/cuda/capture.h"
#include "accel/sim/shims/cuda/device.h"
#include "accel/sim/shims/cuda/errors.h"
#include "accel/sim/shims/cuda/pinned_use.h"
#include "accel/sim/shims/cuda/reachable_memory.h"

namespace accel::sim::internal::cuda {
namespace {

constinit thread_local bool is_tuning = false;

Access AccessTo(const DeviceMemory& memory, Region region, Action action) {
  return {std::move(region),
          action,
          memory.allocation,
          {"Byte", {memory.range.bytes()}, memory.segment.device->device}};
}

void AddAccesses(const DeviceMemory& memory,
                 const std::vector<ptx::ByteRange>& ranges, Action action,
                 std::vector<Access>& accesses) {
  // The rows of a tile make one access.
  std::map<int64_t, std::vector<int64_t>> begins_by_size;
  for (const auto [begin, end] : ranges)
    begins_by_size[static_cast<int64_t>(end - begin)].push_back(
        static_cast<int64_t>(begin));
  for (auto& [size, begins] : begins_by_size)
    accesses.push_back(AccessTo(
        memory, Region::Indexed({0, size}, std::move(begins)), action));
}

void AddHostEnds(const HostBuffer& pinned,
                 const std::vector<ptx::ByteRange>& ranges, Action action,
                 std::vector<HostCopy>& host_ends) {
  for (const auto [begin, end] : ranges)
    host_ends.push_back(
        PinnedUse(pinned, {.region = {static_cast<int64_t>(begin),
                                      static_cast<int64_t>(end - begin)},
                           .action = action,
                           .tensor = {"Byte", {pinned.bytes}}}));
}

struct KernelCall {
  // It may write through any pointer, if it stores through one that cannot be
  // traced.
  Action PossibleAction(ptx::Origins origin) const {
    return (kernel->code.stored & (origin | ptx::kUnknownOrigin)) != 0
               ? Action::kWrites
               : Action::kReads;
  }

  void ForEachPinned(
      absl::FunctionRef<void(const HostBuffer&, ptx::Origins)> visit) const {
    ptx::ForEachWord(parameters, [&](uint64_t word, ptx::Origins origin) {
      if (const std::optional<HostBuffer> buffer =
              TheMachine().host_memory().FindPinned(
                  reinterpret_cast<void*>(word)))
        visit(*buffer, origin);
    });
  }

  // Each allocation that it is given, whole.
  std::vector<Access> PossibleAccesses() const {
    std::vector<Access> accesses;
    const ReachableMemory reachable(kernel->module->device(), {}, captured);
    ptx::ForEachWord(parameters, [&](uint64_t word, ptx::Origins origin) {
      if (const std::optional<DeviceMemory> memory =
              reachable.AllocationAround(word))
        accesses.push_back(AccessTo(
            *memory,
            Region::Strided(memory->range.begin, memory->range.bytes(), {}, {}),
            PossibleAction(origin)));
    });
    return accesses;
  }

  void operator()(StreamRef stream) const {
    const CallSite site(CaptureCallSite());
    if (is_tuning)
      return void(
          TheMachine().streams().Submit(stream, {.name = kernel->name}));
    if (TheMachine().values().are_off()) return SubmitWithoutRunning(stream);
    std::vector<HostBuffer> pinned;
    ForEachPinned([&](const HostBuffer& buffer, ptx::Origins /*origin*/) {
      pinned.push_back(buffer);
    });
    RunOnPinned(stream, pinned, [&] { RunAndCheck(stream, pinned); });
  }

  void RunAndCheck(StreamRef stream,
                   const std::vector<HostBuffer>& pinned) const {
    ReachableMemory reachable(*stream.device, pinned, captured);
    const ptx::Outcome outcome =
        ptx::Run(kernel->code, shape, parameters, reachable);
    if (!outcome.printed.empty()) {
      std::fwrite(outcome.printed.data(), 1, outcome.printed.size(), stdout);
      std::fflush(stdout);
    }
    std::vector<Access> accesses;
    std::vector<HostCopy> host_ends;
    for (const auto& [buffer, reads, writes] : outcome.uses) {
      // Another thread may have freed it meanwhile.
      if (const std::optional<DeviceMemory> memory =
              reachable.AllocationAround(buffer.begin)) {
        AddAccesses(*memory, reads, Action::kReads, accesses);
        AddAccesses(*memory, writes, Action::kWrites, accesses);
      }
      if (const HostBuffer* const on_host =
              PinnedAround(pinned, buffer.begin)) {
        AddHostEnds(*on_host, reads, Action::kReads, host_ends);
        AddHostEnds(*on_host, writes, Action::kWrites, host_ends);
      }
    }
    Submit(stream, accesses, host_ends);
    for (const ptx::Mistake& mistake : outcome.mistakes)
      Report(mistake, reachable);
    if (!outcome.failure) return;
    if (!pinned.empty() &&
        outcome.failure->kind() == ptx::Error::Kind::kNoProgress)
      Refuse("a wait for the host, in the device kernel " + kernel->name);
    Fail(*outcome.failure);
  }

  void Submit(StreamRef stream, std::vector<Access>& accesses,
              const std::vector<HostCopy>& host_ends) const {
    TheMachine().streams().Submit(stream, {.name = kernel->name,
                                           .accesses = absl::MakeSpan(accesses),
                                           .host_ends = host_ends});
  }

  void SubmitWithoutRunning(StreamRef stream) const {
    std::vector<Access> accesses = PossibleAccesses();
    for (const Access& access : accesses) {
      if (access.modifies())
        TheMachine().values().Forget(
            TheMachine().remote_work().BytesAt(
                reinterpret_cast<void*>(access.region.begin)),
            access.region.run);
    }
    NoteReplacement("device kernels",
                    "their reads and writes of whole tensors");
    std::vector<HostCopy> host_ends;
    ForEachPinned([&](const HostBuffer& pinned, ptx::Origins origin) {
      const auto begin = static_cast<uint64_t>(AddressOf(pinned.base));
      AddHostEnds(pinned, {{begin, begin + pinned.bytes}},
                  PossibleAction(origin), host_ends);
    });
    Submit(stream, accesses, host_ends);
  }

  const Stack* StackAt(int ptx_line) const {
    const auto [file, line] = kernel->module->SourceOf(ptx_line);
    return StackInKernel(kernel->name, file, line, CallSite::Current());
  }

  UnresolvedHazard::KernelAccess Describe(const ptx::Touch& touch) const {
    return {kernel->name, touch.writes,
            absl::StrCat("thread (", absl::StrJoin(touch.thread, ", "),
                         ") of block (", absl::StrJoin(touch.block, ", "), ")"),
            StackAt(touch.line)};
  }

  void Report(const ptx::Mistake& mistake,
              const ReachableMemory& reachable) const {
    const std::optional<DeviceMemory> memory =
        mistake.buffer ? reachable.AllocationAround(mistake.buffer->begin)
                       : std::nullopt;
    const auto offset = static_cast<int64_t>(
        mistake.address - (mistake.buffer ? mistake.buffer->begin : 0));
    const std::string whole =
        memory ? absl::StrCat("a tensor of ", memory->range.bytes(),
                              " bytes on ", memory->segment.device->device)
        : mistake.buffer
            ? absl::StrCat("a pinned buffer of ",
                           mistake.buffer->end - mistake.buffer->begin,
                           " bytes")
        : mistake.space == ptx::Space::kShared
            ? absl::StrCat(
                  "a block's ",
                  kernel->code.shared_bytes + shape.dynamic_shared_bytes,
                  " bytes of shared memory")
        : mistake.space == ptx::Space::kLocal ? "a thread's local memory"
                                              : "the kernel's parameters";
    const std::string bytes =
        !mistake.buffer && mistake.space == ptx::Space::kGlobal
            ? "memory that is not the device's, or is not allocated"
            : absl::StrCat("bytes ", offset, " to ", offset + mistake.bytes - 1,
                           " of ", whole);
    const Stack* const allocation = memory ? memory->allocation.stack : nullptr;
    TheMachine().Report(mistake.first
                            ? UnresolvedHazard::KernelRace(
                                  bytes, allocation, Describe(*mistake.first),
                                  Describe(mistake.second))
                            : UnresolvedHazard::OutOfBounds(
                                  bytes, allocation, Describe(mistake.second)));
  }

  // As with CUDA_LAUNCH_BLOCKING, the launch itself fails.
  [[noreturn]] void Fail(const ptx::Error& error) const {
    using enum ptx::Error::Kind;
    if (error.kind() == kUnsupported)
      kernel->module->Reject(error, kernel->name);
    const DeviceFailure failure =
        error.kind() == kIllegalAddress      ? DeviceFailure::kIllegalAddress
        : error.kind() == kMisalignedAddress ? DeviceFailure::kMisalignedAddress
        : error.kind() == kAssert            ? DeviceFailure::kAssert
        : error.kind() == kNoProgress        ? DeviceFailure::kTimeout
                                             : DeviceFailure::kLaunchFailure;
    const std::string cause = accel::internal::Printable(
        absl::StrCat("the device kernel ", kernel->name, " failed at ",
                     Location(StackAt(error.line())), ": ", error.what()));
    std::fprintf(stderr, "accel: %s\n", cause.c_str());
    FailDevices(failure);
    const Failure plain(static_cast<Error>(failure));
    throw Failure(plain.code(), absl::StrCat(WordsOf(plain), "\n", cause));
  }

  std::shared_ptr<const LoadedKernel> kernel;
  ptx::LaunchShape shape;
  std::vector<char> parameters;
  // In a graph: the allocations that it was captured with.
  std::vector<DeviceMemory> captured;
};

}  // namespace

void LaunchKernel(std::shared_ptr<const LoadedKernel> kernel,
                  ptx::LaunchShape shape, StreamRef stream,
                  std::vector<char> parameters) {
  if (!ptx::CanRunKernels())
    Refuse("a device kernel on a processor with no AVX2");
  static const unsigned kCores = std::thread::hardware_concurrency();
  shape.cores = std::max(static_cast<int>(kCores), 1);
  KernelCall call{std::move(kernel), shape, std::move(parameters)};
  if (!IsCapturing(stream)) return call(stream);
  const ReachableMemory reachable(*stream.device);
  ptx::ForEachWord(call.parameters,
                   [&](uint64_t word, ptx::Origins /*origin*/) {
                     if (const std::optional<DeviceMemory> memory =
                             reachable.AllocationAround(word))
                       call.captured.push_back(*memory);
                   });
  AddNode(stream, call.kernel->name, call.PossibleAccesses(), call);
}

// A tuner throws its trials' results away, so this thread's kernels then only
// take their virtual time. Returns the earlier setting.
extern "C" bool accel_cuda_set_tuning(bool now) {
  return std::exchange(is_tuning, now);
}

}  // namespace accel::sim::internal::cuda
