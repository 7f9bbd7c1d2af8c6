#include "accel/sim/machine/streams.h"

#include <unistd.h>

#include <list>
#include <string_view>
#include <utility>

#include "accel/base/status_macros.h"
#include "accel/sim/host/device_pages.h"
#include "accel/sim/machine/costs.h"

namespace accel::sim::internal {
namespace {

void WatchHostEnd(MachineState& state, HostCopy copy, std::string_view name,
                  int stream, const Stack* stack)
    ABSL_EXCLUSIVE_LOCKS_REQUIRED(state.mutex) {
  const VectorClock& clock = state.scheduler.checker().Release(stream);
  copy.access.op = name;
  copy.access.stack = stack;
  copy.access.stream = stream;
  copy.access.epoch = clock[stream];
  if (copy.survives_free)
    state.streams_of_pinned[copy.buffer.base].insert(stream);
  state.watching_host = true;
  state.copying_process = getpid();
  state.Report(state.host_watch.AddCopy(
      std::move(copy), clock,
      state.host_functions.empty()
          ? 0
          : state.host_functions.back().copies_before));
}

}  // namespace

absl::StatusOr<int64_t> Streams::New(SimDevice& device, int priority) {
  const Driver& driver = device.driver;
  const int pool_size = driver.profile().pool_streams;
  if (pool_size == 0) return driver.default_stream();
  ACCEL_ASSIGN_OR_RETURN(const int pool, driver.PoolOf(priority));
  const MachineLock lock(state_);
  int& next = state_.StateOf(device).next_in_pool[pool];
  return 1 + pool * pool_size + std::exchange(next, (next + 1) % pool_size);
}

void Streams::Submit(StreamRef stream, const Operation& operation) {
  const Stack* const stack = state_.CaptureStack();
  for (Access& access : operation.accesses) {
    access.op = operation.name;
    access.stack = stack;
  }
  const int64_t duration = DurationOf(operation, state_.costs);
  DevicePages::CloseAll();

  const MachineLock lock(state_);
  state_.host_watch.CloseOpenPages();
  const int number = state_.NumberOf(stream);
  Timeline& timeline = state_.scheduler.timeline();
  Checker& checker = state_.scheduler.checker();
  timeline.Enqueue(number, operation.name, duration, operation.is_transfer());
  stream.device->ledger.NoteOperation(operation.is_transfer() ? 0 : duration,
                                      timeline.idle_time(number));
  if (operation.kind == Operation::Kind::kSleep)
    state_.scheduler.NoteSleep(number);
  state_.Report(checker.Check(number, operation.accesses));
  // The bytes have changed already. Writes go first, since they drop the
  // snapshots that a repeated read would find to differ.
  for (const bool writes : {true, false}) {
    for (const HostCopy& end : operation.host_ends) {
      if (end.access.modifies() == writes)
        WatchHostEnd(state_, end, operation.name, number, stack);
    }
  }
  if (state_.faults.lose_device == stream.device->device)
    --state_.faults.lose_after;
}

RecordedEvent Streams::Record(StreamRef stream) {
  const MachineLock lock(state_);
  return state_.scheduler.Record(state_.NumberOf(stream));
}

void Streams::Wait(StreamRef stream, const RecordedEvent& event) {
  const MachineLock lock(state_);
  state_.scheduler.Wait(state_.NumberOf(stream), event);
}

RecordedEvent Streams::Record(SimDevice& device) {
  const MachineLock lock(state_);
  RecordedEvent all = state_.scheduler.Record(
      state_.NumberOf({&device, device.driver.default_stream()}));
  for (const auto& [id, number] : state_.StateOf(device).stream_numbers) {
    const RecordedEvent end = state_.scheduler.Record(number);
    all.clock.Join(end.clock);
    if (end.timestamp.time > all.timestamp.time) all.timestamp = end.timestamp;
  }
  return all;
}

void Streams::Wait(SimDevice& device, const RecordedEvent& event) {
  const MachineLock lock(state_);
  DeviceState& state = state_.StateOf(device);
  state.barrier.Join(event.clock);
  for (const auto& [id, number] : state.stream_numbers)
    state_.scheduler.Wait(number, event);
}

void Streams::QueueHostFunction(StreamRef stream,
                                std::function<void()> function) {
  Submit(stream, {.name = "a host function"});
  std::list<HostCallback>::iterator queued;
  {
    const MachineLock lock(state_);
    const RecordedEvent end = state_.scheduler.Record(state_.NumberOf(stream));
    state_.Report(state_.host_watch.SettleSnapshots(end.clock));
    queued = state_.host_functions.insert(
        state_.host_functions.end(), {end, state_.host_watch.copies_queued()});
  }
  auto call = [this, queued, function = std::move(function)] {
    HostCallback::running = &*queued;
    function();
    HostCallback::running = nullptr;
    const MachineLock lock(state_);
    state_.host_functions.erase(queued);
    state_.host_watch.CloseOpenPages();
    state_.RetireFinishedCopies();
  };
  state_.remote_work.AddHostTask(
      {{stream.device, queued->end.timestamp}, queued->end, std::move(call)},
      /*is_needed=*/true);
}

bool Streams::IsBehindHostTask(StreamRef stream) {
  HostTasks& tasks = state_.remote_work.host_tasks();
  return !tasks.empty() && tasks.Any(Before(Record(stream)));
}

void Streams::QueueCopy(StreamRef stream, AddressRange on_device,
                        std::function<void()> move) {
  const RecordedEvent end = Record(stream);
  state_.remote_work.AddHostTask(
      {{stream.device, end.timestamp, on_device}, end, std::move(move)},
      /*is_needed=*/false);
}

void Streams::FinishHostTasksEarly(StreamRef stream, std::string_view use) {
  if (!state_.remote_work.host_tasks().empty())
    state_.remote_work.FinishHostTasksEarly(Before(Record(stream)), use);
}

void Streams::Synchronize(const RecordedEvent& event) {
  state_.remote_work.Finish(event);
  OrderHostAfter(event);
}

void Streams::Synchronize(StreamRef stream) { Synchronize(Record(stream)); }

void Streams::Synchronize(SimDevice& device) {
  // Its work may wait for another device's.
  if (!state_.remote_work.empty()) state_.remote_work.Finish(Record(device));
  OrderHostAfter(device);
}

void Streams::OrderHostAfter(const RecordedEvent& event) {
  const MachineLock lock(state_);
  state_.scheduler.WaitOnHost(event);
  state_.RetireFinishedCopies();
}

void Streams::OrderHostAfter(SimDevice& device) {
  const MachineLock lock(state_);
  for (const auto& [id, number] : state_.StateOf(device).stream_numbers)
    state_.scheduler.WaitOnHost(state_.scheduler.Record(number));
  state_.RetireFinishedCopies();
}

bool Streams::Query(const RecordedEvent& event) {
  if (!state_.remote_work.IsDone(event)) return false;
  const MachineLock lock(state_);
  const bool done = state_.scheduler.Query(event);
  if (done) state_.RetireFinishedCopies();
  return done;
}

bool Streams::HasWaitedFor(const RecordedEvent& event) {
  const MachineLock lock(state_);
  return event.timestamp.IsBefore(state_.scheduler.checker().host_clock());
}

bool Streams::HasWaitedForAll(const RecordedEvent& event) {
  const MachineLock lock(state_);
  return state_.scheduler.checker().host_clock().Covers(event.clock);
}

bool Streams::IsBehindSleep(const RecordedEvent& event) {
  const MachineLock lock(state_);
  return state_.scheduler.IsBehindSleep(event);
}

VirtualTimes Streams::times() {
  const MachineLock lock(state_);
  return state_.scheduler.timeline().times();
}

VirtualTimes Streams::times(StreamRef stream) {
  const MachineLock lock(state_);
  return state_.scheduler.timeline().times(state_.NumberOf(stream));
}

}  // namespace accel::sim::internal
