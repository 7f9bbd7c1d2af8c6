#include "accel/sim/machine/machine.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"

#include "accel/base/status_macros.h"
#include "accel/base/text.h"

namespace accel::sim::internal {
namespace {

using accel::internal::FormatBytes;

thread_local bool locked_by_this_thread = false;

std::string VendorName(const SimDevice& device) {
  return absl::AsciiStrToUpper(DeviceTypeName(device.device.type()));
}

absl::Status Validate(const MachineOptions& options) {
  const CostModel& costs = options.costs;
  const auto sane = [](absl::Duration cost) {
    return cost >= absl::ZeroDuration() && cost <= absl::Hours(1);
  };
  if (!sane(costs.host_call) || !sane(costs.per_operator) ||
      !std::ranges::all_of(costs.operators, [&](const auto& entry) {
        return sane(entry.second);
      })) {
    return absl::InvalidArgumentError("each cost must be from zero to an hour");
  }
  for (const double bandwidth :
       {costs.device_bandwidth, costs.peer_bandwidth, costs.pinned_bandwidth,
        costs.pageable_bandwidth}) {
    if (!(bandwidth >= 1e3))
      return absl::InvalidArgumentError(
          absl::StrCat("a bandwidth of ", bandwidth,
                       " is too low; use 1000 bytes a second or more"));
  }
  if (const int64_t bytes = options.memory_bytes.value_or(1);
      bytes <= 0 || bytes > int64_t{1} << 50) {
    return absl::InvalidArgumentError(
        absl::StrCat("a device cannot have ", bytes, " bytes of memory"));
  }
  return absl::OkStatus();
}

}  // namespace

Machine::Lock::Lock(Machine& machine) : machine_(machine) {
  machine_.mutex_.lock();
  locked_by_this_thread = true;
}

Machine::Lock::~Lock() {
  locked_by_this_thread = false;
  machine_.mutex_.unlock();
}

bool Machine::LockedByThisThread() { return locked_by_this_thread; }

absl::StatusOr<std::shared_ptr<Machine>> Machine::Create(
    std::string_view spec, const MachineOptions& options,
    const Environment& environment, HazardLog::Listener on_new_hazard) {
  ACCEL_ASSIGN_OR_RETURN(std::vector<VendorSpec> vendors,
                         ParseMachineSpec(spec, options.profiles));
  ACCEL_RETURN_IF_ERROR(Validate(options));
  std::shared_ptr<Machine> machine(
      new Machine(options, std::move(on_new_hazard)));
  for (VendorSpec& vendor : vendors) {
    const int64_t bytes =
        options.memory_bytes.value_or(vendor.profile.memory_bytes);
    machine->drivers_.push_back(std::make_unique<Driver>(
        std::move(vendor), bytes, machine->drivers_.empty(), environment,
        machine->timeline_));
  }
  ACCEL_RETURN_IF_ERROR(machine->SetFaults(options.faults));
  return machine;
}

Machine::Machine(const MachineOptions& options,
                 HazardLog::Listener on_new_hazard)
    : costs_(options.costs),
      per_operator_(absl::ToInt64Nanoseconds(costs_.per_operator)),
      trace_(options.trace_file.empty() ? nullptr : std::make_unique<Trace>()),
      timeline_(absl::ToInt64Nanoseconds(costs_.host_call), trace_.get()),
      hazards_(timeline_, trace_.get(), std::move(on_new_hazard)),
      host_watch_(timeline_, hazards_),
      pinned_(timeline_) {}

Driver* Machine::driver(DeviceType type) const {
  const auto found = std::ranges::find_if(drivers_, [type](const auto& driver) {
    return driver->profile().type == type;
  });
  return found == drivers_.end() ? nullptr : found->get();
}

absl::Status Machine::UseChecked(SimDevice& device) {
  if (device.driver.forked()) {
    return absl::FailedPreconditionError(
        absl::StrCat("Cannot re-initialize ", VendorName(device),
                     " in a forked subprocess; use exec or spawn"));
  }
  const Lock lock(*this);
  if (faults_.lose_device == device.device && faults_.lose_after <= 0) {
    return absl::UnavailableError(
        absl::StrCat(VendorName(device), " error: ", device.device,
                     " was lost (a simulated fault)"));
  }
  if (!device.initialized && faults_.fail_initialization) {
    return absl::UnavailableError(
        absl::StrCat(VendorName(device), " error: ", device.device,
                     " failed to initialize (a simulated fault)"));
  }
  device.initialized = true;
  return absl::OkStatus();
}

int Machine::Number(StreamRef stream) {
  const auto [entry, is_new] = stream.device->streams.try_emplace(stream.id);
  if (is_new) {
    const bool is_default = stream.id == stream.device->driver.default_stream();
    entry->second = timeline_.AddStream(absl::StrCat(
        stream.device->device,
        is_default ? " default stream" : absl::StrCat(" stream ", stream.id)));
  }
  return entry->second;
}

absl::StatusOr<int64_t> Machine::NewStream(SimDevice& device, int priority) {
  const Lock lock(*this);
  return device.driver.NextPoolStream(device, priority);
}

int64_t Machine::CostOf(const Operation& operation) const {
  int64_t bytes = 0;
  for (const Operand& operand : operation.operands)
    bytes += operand.access.region.bytes();
  const auto at = [bytes](double bandwidth) {
    return static_cast<int64_t>(static_cast<double>(bytes) * 1e9 / bandwidth);
  };
  switch (operation.kind) {
    case Operation::Kind::kPeerCopy:
      return at(costs_.peer_bandwidth) / 2;  // Both ends are operands.
    case Operation::Kind::kPinnedCopy:
      return at(costs_.pinned_bandwidth);
    case Operation::Kind::kPageableCopy:
      return at(costs_.pageable_bandwidth);
    case Operation::Kind::kCompute:
      break;
  }
  const auto named = costs_.operators.find(operation.name);
  return named != costs_.operators.end()
             ? absl::ToInt64Nanoseconds(named->second)
             : per_operator_ + at(costs_.device_bandwidth);
}

void Machine::Launch(StreamRef stream, const Operation& operation) {
  const CallSite site = CaptureCallSite();
  const Lock lock(*this);
  const int number = Number(stream);
  const int64_t epoch =
      timeline_.Enqueue(number, operation.name, CostOf(operation),
                        operation.kind != Operation::Kind::kCompute);
  const VectorClock& clock = timeline_.ClockOf(number);
  const auto stamp = [&](Access& access) -> const Access& {
    access.op = operation.name;
    access.site = site;
    access.stream = number;
    access.epoch = epoch;
    return access;
  };
  // An in-place operator's operands would otherwise report one hazard twice.
  absl::InlinedVector<std::pair<int, int64_t>, 2> reported;
  for (Operand& operand : operation.operands) {
    operand.access.allocation = operand.block->allocation;
    const Access& access = stamp(operand.access);
    Segment& segment = *operand.block->segment;
    segment.history.ForEachConflict(
        access.region, access.writes, clock, [&](const Access& earlier) {
          if (std::ranges::count(reported,
                                 std::pair(earlier.stream, earlier.epoch)) > 0)
            return;
          reported.emplace_back(earlier.stream, earlier.epoch);
          hazards_.ReportOnDevice(earlier, access, segment.stream);
        });
    segment.history.Add(access, timeline_.host_clock());
  }
  if (operation.host != nullptr)
    host_watch_.AddCopy(operation.host->buffer, stamp(operation.host->access),
                        operation.host->guarded);
  if (faults_.lose_device == stream.device->device) --faults_.lose_after;
}

Mark Machine::Record(StreamRef stream) {
  const Lock lock(*this);
  return timeline_.Record(Number(stream));
}

void Machine::Wait(StreamRef stream, const Mark& mark) {
  const Lock lock(*this);
  timeline_.Wait(Number(stream), mark);
}

void Machine::HostWait(const Mark& mark) {
  const Lock lock(*this);
  timeline_.HostWait(mark);
  host_watch_.RetireFinished();
}

void Machine::Synchronize(SimDevice& device) {
  const Lock lock(*this);
  for (const auto& [id, number] : device.streams)
    timeline_.HostWait(timeline_.Record(number));
  host_watch_.RetireFinished();
}

bool Machine::Poll(const Mark& mark) {
  const Lock lock(*this);
  const bool done = timeline_.Poll(mark);
  if (done) host_watch_.RetireFinished();
  return done;
}

absl::StatusOr<Block*> Machine::Allocate(StreamRef stream, int64_t bytes) {
  const Lock lock(*this);
  SimDevice& device = *stream.device;
  const bool scripted = faults_.fail_allocation == 1;
  if (faults_.fail_allocation > 0) --faults_.fail_allocation;
  AllocatorStats& stats = device.allocator.stats();
  const int64_t retries = stats.retries;
  Block* block =
      scripted ? nullptr : device.allocator.Allocate(bytes, Number(stream));
  if (stats.retries != retries) host_watch_.RetireFinished();
  TraceMemory(device);
  if (block != nullptr) return block;
  stats.failures += scripted ? 1 : 0;
  return absl::ResourceExhaustedError(absl::StrCat(
      VendorName(device), " out of memory. Tried to allocate ",
      FormatBytes(bytes), ". Simulated ", device.device, " has ",
      FormatBytes(device.driver.memory_bytes()), ", of which ",
      FormatBytes(stats.allocated_bytes[0].current), " is allocated and ",
      FormatBytes(stats.reserved_bytes[0].current), " is reserved",
      scripted ? " (a simulated fault)." : "."));
}

void Machine::Free(SimDevice& device, Block* block) {
  const Lock lock(*this);
  device.allocator.Free(block);
  TraceMemory(device);
}

void Machine::RecordStream(Block& block, StreamRef stream) {
  const Lock lock(*this);
  CachingAllocator::RecordStream(block, Number(stream));
}

void Machine::ReleaseCache(Driver& driver) {
  if (!driver.started()) return;
  const Lock lock(*this);
  for (const auto& device : driver.devices()) {
    device->allocator.ReleaseCache();
    if (device->initialized) TraceMemory(*device);
  }
  host_watch_.RetireFinished();
}

int64_t Machine::FreeBytes(SimDevice& device) {
  const Lock lock(*this);
  return std::max<int64_t>(
      0, device.driver.memory_bytes() -
             device.allocator.stats().reserved_bytes[0].current);
}

void Machine::TraceMemory(SimDevice& device) {
  if (trace_ == nullptr) return;
  const AllocatorStats& stats = device.allocator.stats();
  trace_->Memory(device.device.ToString(), timeline_.host_time(),
                 stats.allocated_bytes[0].current,
                 stats.reserved_bytes[0].current);
}

absl::StatusOr<void*> Machine::AllocatePinned(int64_t bytes) {
  const Lock lock(*this);
  void* base = faults_.refuse_pinning || bytes > int64_t{1} << 50
                   ? nullptr
                   : pinned_.Allocate(bytes);
  if (base != nullptr) return base;
  return absl::ResourceExhaustedError(
      absl::StrCat("out of memory: cannot pin ", FormatBytes(bytes),
                   faults_.refuse_pinning ? " (a simulated fault)" : ""));
}

void Machine::FreePinned(const void* base) {
  const CallSite site = CaptureCallSite();
  const Lock lock(*this);
  pinned_.Free(base, host_watch_.Free(base, site));
}

void Machine::FreePageable(const void* base) {
  if (host_watch_.idle()) return;
  const CallSite site = CaptureCallSite();
  const Lock lock(*this);
  host_watch_.Free(base, site);
}

absl::Status Machine::SetFaults(const Faults& faults) {
  if (faults.fail_allocation < 0 || faults.lose_after < 0)
    return absl::InvalidArgumentError("a fault's count cannot be negative");
  if (const std::optional<Device> lost = faults.lose_device) {
    const Driver* owner = driver(lost->type());
    if (owner == nullptr || lost->index() < 0 ||
        lost->index() >= owner->physical_count()) {
      return absl::InvalidArgumentError(
          absl::StrCat("cannot lose ", *lost,
                       "; name one of the machine's devices, with its index"));
    }
  }
  const Lock lock(*this);
  faults_ = faults;
  losing_ = faults.lose_device.has_value();
  return absl::OkStatus();
}

std::vector<Hazard> Machine::TakeHazards() {
  const Lock lock(*this);
  return hazards_.Take();
}

VirtualTimes Machine::times() {
  const Lock lock(*this);
  return timeline_.times();
}

absl::Status Machine::Finish(const std::string& trace_file) {
  const Lock lock(*this);
  host_watch_.Clear();
  return trace_ == nullptr || trace_file.empty() ? absl::OkStatus()
                                                 : trace_->Write(trace_file);
}

void Machine::OnFork() {
  for (const auto& driver : drivers_) driver->OnFork();
}

}  // namespace accel::sim::internal
