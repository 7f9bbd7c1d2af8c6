// Copies and fills that a program asks the runtime for. A tensor's copy_ is an
// operator instead, so that a report can name the tensor.
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"

#include "accel/sim/host/pages.h"
#include "accel/sim/machine/active_machine.h"
#include "accel/sim/machine/copy_rules.h"
#include "accel/sim/machine/substitutions.h"
#include "accel/sim/ptx/launch.h"
#include "accel/sim/report/wording.h"
#include "accel/sim/shims/cuda/callers.h"
#include "accel/sim/shims/cuda/capture.h"
#include "accel/sim/shims/cuda/device.h"
#include "accel/sim/shims/cuda/errors.h"
#include "accel/sim/shims/cuda/idle_run.h"
#include "accel/sim/shims/cuda/libraries.h"
#include "accel/sim/shims/cuda/pinned_use.h"
#include "accel/sim/shims/cuda/replay.h"
#include "accel/sim/shims/cuda/runtime_calls.h"
#include "accel/sim/shims/cuda/stream.h"

namespace accel::sim::internal::cuda {
namespace {

enum class Call { kBlocking, kAsync };

struct Shape {
  size_t width;
  size_t rows = 1;
};

// One end of a copy.
struct End {
  End(const void* address, size_t pitch, Shape shape, Action action)
      : base(static_cast<char*>(const_cast<void*>(address))),
        row_pitch(pitch),
        memory(TheMachine().addresses().Find(address)) {
    Require(pitch >= shape.width, kInvalidPitch);
    constexpr size_t kLargest = size_t{1} << 50;
    Require(address != nullptr && pitch <= kLargest / shape.rows);
    const auto rows = static_cast<int64_t>(shape.rows);
    const auto width = static_cast<int64_t>(shape.width);
    access = {Region::Strided(AddressOf(address), 1, {rows, width},
                              {static_cast<int64_t>(pitch), 1}),
              action};
    access.tensor = {"Byte", {rows * width}};
    if (!memory) return;
    Require(access.region.end() <= memory->segment.end);
    // A pool has taken it back.
    Require(memory->is_block ||
            memory->segment.origin != DeviceSegment::Origin::kPooled);
    access.allocation = memory->allocation;
    access.tensor.device = memory->segment.device->device;
  }

  // Where the simulator finds the first byte.
  char* Bytes() const {
    return memory ? TheMachine().remote_work().BytesAt(base) : base;
  }

  // Hardware lets a call stray anywhere within a caching allocator's segment.
  void CheckBounds(std::string_view call) const {
    if (!memory || (!memory->is_between_blocks &&
                    access.region.end() <= memory->range.end))
      return;
    const Device device = memory->segment.device->device;
    TheMachine().Report(UnresolvedHazard::OutOfBounds(
        memory->is_between_blocks
            ? "device memory that is not allocated"
            : absl::StrCat("bytes ", memory->range.bytes(), " to ",
                           access.region.end() - memory->range.begin - 1,
                           " of a tensor of ", memory->range.bytes(),
                           " bytes on ", device),
        memory->allocation.stack,
        {std::string(call), access.modifies(), absl::StrCat(device),
         CaptureCallSite()}));
  }

  char* base;
  size_t row_pitch;
  // Empty for the host's.
  std::optional<DeviceMemory> memory;
  Access access;
};

// `target` and `source` are where the simulator finds the two ends.
void MoveRows(const End& to, char* target, const End& from, const char* source,
              Shape shape) {
  const auto width = static_cast<int64_t>(shape.width);
  Values& values = TheMachine().values();
  for (size_t row = 0; row < shape.rows; ++row) {
    char* const to_row = target + row * to.row_pitch;
    const char* const from_row = source + row * from.row_pitch;
    if (to.memory) {
      values.Copy(
          to_row, from_row, width,
          from.memory ? Values::Source::kDevice : Values::Source::kHost);
      continue;
    }
    if (from.memory && !values.AreKnown(from_row, width)) NotePlaceholder();
    std::memmove(to_row, from_row, width);
  }
}

void MoveRows(const End& to, const End& from, Shape shape) {
  MoveRows(to, to.Bytes(), from, from.Bytes(), shape);
}

void CopyOnDevices(std::string_view name, const End& to, const End& from,
                   Shape shape, StreamRef stream) {
  Access accesses[] = {from.access, to.access};
  const bool is_peer = to.memory->segment.device != from.memory->segment.device;
  MoveRows(to, from, shape);
  TheMachine().streams().Submit(
      stream,
      {name, is_peer ? Operation::Kind::kPeerCopy : Operation::Kind::kCompute,
       absl::MakeSpan(accesses)});
}

void CopyWithHost(std::string_view name, const End& to, const End& from,
                  Shape shape, StreamRef stream, Call call) {
  const bool upload = to.memory.has_value();
  const End& host = upload ? from : to;
  Machine& machine = TheMachine();
  const std::optional<HostBuffer> pinned =
      machine.host_memory().FindPinned(host.base);
  Access on_device = upload ? to.access : from.access;
  const HostTransfer transfer{upload, pinned.has_value(),
                              on_device.region.bytes()};
  const HostSide side = transfer.HostSideOn(stream.device->driver.profile());
  Operation copy{name, transfer.kind(), absl::MakeSpan(&on_device, 1)};
  const auto execute_and_submit = [&] {
    MoveRows(to, from, shape);
    machine.streams().Submit(stream, copy);
  };
  if (call == Call::kAsync && pinned && side == HostSide::kInFlight) {
    HostCopy host_end = PinnedUse(*pinned, host.access);
    copy.host_ends = {&host_end, 1};
    if (!machine.streams().IsBehindHostTask(stream))
      return machine.host_memory().WithUnguarded(host_end, execute_and_submit);
    // A host function may have yet to fill the buffer, or to read it.
    host_end.takes_snapshot = false;
    machine.streams().Submit(stream, copy);
    // The block may have a new owner by then, whose first use would poison it.
    char* const target =
        upload ? machine.addresses().BytesAt(to.base) : to.base;
    const char* const source =
        upload ? from.base : machine.addresses().BytesAt(from.base);
    return machine.streams().QueueCopy(
        stream, {on_device.region.begin, on_device.region.end()},
        [=, &machine] {
          machine.host_memory().WithUnguarded(
              host_end, [&] { MoveRows(to, target, from, source, shape); });
        });
  }
  // The driver takes its own copy of a pageable source before it returns. Even
  // a blocking call may then return before the bytes have reached the device.
  const bool waits = side != HostSide::kDoneWith;
  if (waits || call == Call::kBlocking) WaitOnHost(stream);
  execute_and_submit();
  if (waits) WaitOnHost(stream);
}

// For a copy that is being captured: it checks that the pinned memory at that
// end, if any, has not been released.
Runner CheckerOfPinned(std::string_view name, const End& end) {
  HostMemory& host = TheMachine().host_memory();
  const std::optional<HostBuffer> pinned = host.FindPinned(end.base);
  if (!pinned) return [](StreamRef /*on*/) {};
  Access access = end.access;
  access.op = name;
  return [access, lifetime = host.LifetimeOf(*pinned)](StreamRef on) {
    if (lifetime.expired()) ReportStalePinned(access, on, /*is_released=*/true);
  };
}

// An operator's code gets the true bytes if it has launched nothing yet. What
// it reads is checked as the operator's.
int CopyIdly(IdleRun& run, void* target, size_t target_pitch,
             const void* source, size_t source_pitch, Shape shape,
             StreamHandle handle, Call call) {
  if (shape.width == 0 || shape.rows == 0) return kSuccess;
  AddressTable& addresses = TheMachine().addresses();
  const bool is_download = !addresses.Find(target);
  if (is_download) {
    run.NoteDownload();
  } else {
    addresses.Find(source) ? run.NoteLaunch() : run.NoteUpload();
  }
  const bool waits =
      call == Call::kBlocking ||
      (is_download && !TheMachine().host_memory().FindPinned(target));
  if (waits) run.NoteWait();
  return RuntimeCall([&] {
    if (waits) WaitOnHost(StreamForWork(handle));
    if (!is_download) return;
    const End to(target, target_pitch, shape, Action::kWrites);
    if (!run.has_launched)
      return MoveRows(to, End(source, source_pitch, shape, Action::kReads),
                      shape);
    for (size_t row = 0; row < shape.rows; ++row)
      std::memset(to.base + row * target_pitch, 0, shape.width);
  });
}

int Copy(std::string_view name, void* target, size_t target_pitch,
         const void* source, size_t source_pitch, Shape shape, int direction,
         StreamHandle handle, Call call, bool may_be_idle = true) {
  if (IdleRun* const run = IdleRun::Current(); run && may_be_idle)
    return CopyIdly(*run, target, target_pitch, source, source_pitch, shape,
                    handle, call);
  return RuntimeCall([&] {
    const StreamRef stream = StreamForWork(handle);
    Require(direction >= kWithinHost && direction <= kByAddress,
            kInvalidCopyDirection);
    if (shape.width == 0 || shape.rows == 0) return;
    const End to(target, target_pitch, shape, Action::kWrites);
    const End from(source, source_pitch, shape, Action::kReads);
    Require(to.memory || (direction != kUpload && direction != kOnDevices));
    Require(from.memory || (direction != kDownload && direction != kOnDevices));
    if (call == Call::kBlocking) ForbidUnsafeCall();
    std::vector<Access> on_devices;
    for (const End* end : {&from, &to}) {
      end->CheckBounds(name);
      if (end->memory) on_devices.push_back(end->access);
    }
    const Runner run = [=](StreamRef on) {
      if (to.memory && from.memory)
        return CopyOnDevices(name, to, from, shape, on);
      if (to.memory || from.memory)
        return CopyWithHost(name, to, from, shape, on, call);
      WaitOnHost(on);
      MoveRows(to, from, shape);
    };
    if (!IsCapturing(stream)) return run(stream);
    AddNode(stream, name, on_devices,
            [run, check_target = CheckerOfPinned(name, to),
             check_source = CheckerOfPinned(name, from)](StreamRef on) {
              check_target(on);
              check_source(on);
              run(on);
            });
  });
}

int Fill(std::string_view name, void* target, size_t pitch, int value,
         Shape shape, StreamHandle handle) {
  if (IdleRun* const run = IdleRun::Current()) {
    run->NoteLaunch();
    return kSuccess;
  }
  return RuntimeCall([&] {
    const StreamRef stream = StreamForWork(handle);
    if (shape.width == 0 || shape.rows == 0) return;
    const End to(target, pitch, shape, Action::kWrites);
    if (!to.memory && TheMachine().host_memory().FindPinned(target))
      Refuse("cudaMemset of pinned memory");
    Require(to.memory.has_value());
    to.CheckBounds(name);
    RunOrAddNode(stream, name, {to.access}, [=](StreamRef on) {
      char* const bytes = to.Bytes();
      for (size_t row = 0; row < shape.rows; ++row)
        TheMachine().values().Fill(bytes + row * pitch, value,
                                   static_cast<int64_t>(shape.width));
      Access access = to.access;
      TheMachine().streams().Submit(
          on, {.name = name, .accesses = absl::MakeSpan(&access, 1)});
    });
  });
}

// Calls `copy` with the address of those bytes of a __device__ variable.
template <typename CopyAt>
int WithVariable(const void* symbol, size_t offset, size_t bytes, CopyAt copy) {
  return RuntimeCall([&] {
    const auto [address, size] = VariableFor(symbol);
    Require(ptx::Buffer{0, static_cast<uint64_t>(size)}.Holds(offset, bytes));
    return copy(reinterpret_cast<void*>(address + offset));
  });
}

}  // namespace

extern "C" {

int cudaMemcpy(void* to, const void* from, size_t bytes, int direction) {
  return Copy(__func__, to, bytes, from, bytes, {bytes}, direction, nullptr,
              Call::kBlocking);
}

int cudaMemcpy_ptds(void* to, const void* from, size_t bytes, int direction) {
  return Copy("cudaMemcpy", to, bytes, from, bytes, {bytes}, direction,
              OrThreadsOwn(nullptr), Call::kBlocking);
}

int cudaMemcpyAsync(void* to, const void* from, size_t bytes, int direction,
                    StreamHandle stream) {
  // An output's storage keeps its contents as it grows.
  const bool grows_storage =
      IdleRun::Current() != nullptr &&
      absl::StrContains(SymbolAround(__builtin_return_address(0)),
                        "resize_bytes_cuda");
  return Copy(__func__, to, bytes, from, bytes, {bytes}, direction, stream,
              Call::kAsync, /*may_be_idle=*/!grows_storage);
}

int cudaMemcpyToSymbol(const void* symbol, const void* from, size_t bytes,
                       size_t offset, int direction) {
  return WithVariable(symbol, offset, bytes, [&](void* to) {
    return cudaMemcpy(to, from, bytes, direction);
  });
}
int cudaMemcpyToSymbolAsync(const void* symbol, const void* from, size_t bytes,
                            size_t offset, int direction, StreamHandle stream) {
  return WithVariable(symbol, offset, bytes, [&](void* to) {
    return cudaMemcpyAsync(to, from, bytes, direction, stream);
  });
}
int cudaMemcpyFromSymbol(void* to, const void* symbol, size_t bytes,
                         size_t offset, int direction) {
  return WithVariable(symbol, offset, bytes, [&](const void* from) {
    return cudaMemcpy(to, from, bytes, direction);
  });
}
int cudaMemcpyFromSymbolAsync(void* to, const void* symbol, size_t bytes,
                              size_t offset, int direction,
                              StreamHandle stream) {
  return WithVariable(symbol, offset, bytes, [&](const void* from) {
    return cudaMemcpyAsync(to, from, bytes, direction, stream);
  });
}

int cudaMemcpy2D(void* to, size_t to_pitch, const void* from, size_t from_pitch,
                 size_t width, size_t rows, int direction) {
  return Copy(__func__, to, to_pitch, from, from_pitch, {width, rows},
              direction, nullptr, Call::kBlocking);
}

int cudaMemcpy2DAsync(void* to, size_t to_pitch, const void* from,
                      size_t from_pitch, size_t width, size_t rows,
                      int direction, StreamHandle stream) {
  return Copy(__func__, to, to_pitch, from, from_pitch, {width, rows},
              direction, stream, Call::kAsync);
}

int cudaMemcpyPeerAsync(void* to, int /*to_device*/, const void* from,
                        int /*from_device*/, size_t bytes,
                        StreamHandle stream) {
  return Copy(__func__, to, bytes, from, bytes, {bytes}, kOnDevices, stream,
              Call::kAsync);
}

// It takes its turn with all the work of both devices, and of the current one.
int cudaMemcpyPeer(void* to, int to_device, const void* from, int from_device,
                   size_t bytes) {
  const std::string_view name = __func__;
  return RuntimeCall([&] {
    Streams& streams = TheMachine().streams();
    const StreamRef own = StreamForWork(nullptr);
    SimDevice* const devices[] = {own.device, &StartDevice(to_device),
                                  &StartDevice(from_device)};
    for (SimDevice* device : devices)
      streams.Wait(own, streams.Record(*device));
    const int code = Copy(name, to, bytes, from, bytes, {bytes}, kOnDevices,
                          nullptr, Call::kAsync);
    for (SimDevice* device : devices)
      streams.Wait(*device, streams.Record(own));
    return code;
  });
}

int cudaMemset(void* to, int value, size_t bytes) {
  return Fill(__func__, to, bytes, value, {bytes}, nullptr);
}

int cudaMemsetAsync(void* to, int value, size_t bytes, StreamHandle stream) {
  return Fill(__func__, to, bytes, value, {bytes}, stream);
}

int cudaMemset2D(void* to, size_t pitch, int value, size_t width, size_t rows) {
  return Fill(__func__, to, pitch, value, {width, rows}, nullptr);
}

int cudaMemset2DAsync(void* to, size_t pitch, int value, size_t width,
                      size_t rows, StreamHandle stream) {
  return Fill(__func__, to, pitch, value, {width, rows}, stream);
}

}  // extern "C"

}  // namespace accel::sim::internal::cuda
