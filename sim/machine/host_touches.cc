#include "accel/sim/machine/host_touches.h"

#include <dlfcn.h>

#include <chrono>
#include <future>
#include <optional>
#include <thread>
#include <utility>

#include "accel/sim/host/device_pages.h"
#include "accel/sim/host/pages.h"

namespace accel::sim::internal {
namespace {

constexpr auto kInHandler = MachineLock::Announce::kLater;

// The report cannot wait for the program's next call, since the program may
// crash or call _exit first. But the interrupted thread may hold a lock that
// resolving a stack needs. So another thread reports, and is not waited for
// without end.
void AnnounceFromHandler(HazardLog& log) {
  if (!log.needs_announcing()) return;
  std::promise<void> start, end;
  const std::future<void> started = start.get_future();
  const std::future<void> ended = end.get_future();
  std::thread([&log, start = std::move(start), end = std::move(end)]() mutable {
    // A library's constructor runs under the loader's lock. Waiting for that
    // later, with the log's lock held, would deadlock.
    Dl_info unused{};
    dladdr(&log, &unused);
    start.set_value();
    log.Announce();
    end.set_value();
  }).detach();
  if (started.wait_for(std::chrono::seconds(2)) == std::future_status::ready)
    ended.wait_for(std::chrono::seconds(10));
}

}  // namespace

TouchVerdict HostTouches::Judge(const HostTouch& touch) {
  // The simulator never touches a guarded page while it holds its lock, so a
  // fault under the lock is a real crash.
  if (MachineLock::HeldByThisThread()) return TouchVerdict::kUnguarded;
  if (DevicePages::IsClosed(touch.address)) return TouchVerdict::kRace;
  const MachineLock lock(state_, kInHandler);
  return state_.host_watch.Judge(touch, state_.ThisToucher());
}

void HostTouches::ClosePage(const void* address) {
  const MachineLock lock(state_, kInHandler);
  state_.host_watch.pages().Remove(PageAround(address),
                                   PageGuard::Claim::kOpen);
}

TouchVerdict HostTouches::Report(const HostTouch& touch) {
  const Stack* const stack = state_.stack_capturer.load()();
  if (!DevicePages::IsClosed(touch.address)) return ReportOnHost(touch, stack);
  ReportOnDevice(touch, stack);
  AnnounceFromHandler(state_.hazards);
  return TouchVerdict::kOpened;
}

// A copy whose race is suppressed stays guarded, since another line may race
// with it too.
TouchVerdict HostTouches::ReportOnHost(const HostTouch& touch,
                                       const Stack* stack) {
  HazardLog& log = state_.hazards;
  {
    const MachineLock lock(state_, kInHandler);
    state_.Report(
        state_.host_watch.RacesOf(touch, stack, state_.ThisToucher()));
  }
  AnnounceFromHandler(log);
  const MachineLock lock(state_, kInHandler);
  state_.host_watch.Retire(
      touch, stack, state_.ThisToucher(),
      [&log](const Race& race) { return !log.IsKnownToBeSuppressed(race); });
  return state_.host_watch.Excuse(touch);
}

// The memory then stays open until the device's next operation, so that the
// program goes on with the right values.
void HostTouches::ReportOnDevice(const HostTouch& touch, const Stack* stack) {
  // Poison that came later would replace what the host writes now.
  state_.addresses.BytesAt(touch.address);
  std::optional<DeviceMemory> buffer = state_.addresses.Find(touch.address);
  // To open the whole segment would hide touches of the blocks in it.
  if (buffer && buffer->is_between_blocks && !buffer->is_managed())
    buffer.reset();
  Access access = AccessOf(
      touch, buffer ? reinterpret_cast<void*>(buffer->range.begin) : nullptr);
  access.stack = stack;
  DevicePages::Open(buffer && !buffer->is_managed()
                        ? buffer->range
                        : PageAround(touch.address));
  const MachineLock lock(state_, kInHandler);
  if (buffer && buffer->is_managed())
    return state_.Report(state_.scheduler.checker().CheckOnHost(
        access, state_.ThisToucher().clock));
  Access allocating{.action = Action::kAllocates};
  if (buffer) {
    allocating.tensor = {
        "Byte", {buffer->range.bytes()}, buffer->segment.device->device};
    allocating.stack = buffer->allocation.stack;
  }
  state_.Report({{allocating, access}});
}

}  // namespace accel::sim::internal
