#include "accel/sim/shims/cuda/process_groups.h"

#include <unwind.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <deque>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"

#include "accel/base/thread_local.h"
#include "accel/sim/machine/remote_work.h"
#include "accel/sim/machine/substitutions.h"
#include "accel/sim/report/modules.h"
#include "accel/sim/report/native_stack.h"
#include "accel/sim/shims/cuda/callers.h"
#include "accel/sim/shims/cuda/device.h"
#include "accel/sim/shims/cuda/runtime.h"
#include "accel/sim/shims/libc/time_hooks.h"

namespace accel::sim::internal::cuda {

using Time = TimeHooks::Time;

struct GroupEvent {
  RecordedEvent record;
  // Null unless the event ends a work.
  const void* communicator = nullptr;
  // Since when the thread that recorded it has been blocked on one of torch's
  // futures, in Python. Zero if it is not.
  std::shared_ptr<const std::atomic<Time>> awaited_since;
  Time recorded_at = std::chrono::steady_clock::now();

  std::atomic<bool> is_over = false;
  // By the program, since it last queued a collective.
  std::atomic<int> polls = 0;
  std::atomic<int64_t> collectives_at_poll = 0;
  // By the program at any time, but not in the course of another call.
  std::atomic<int> direct_polls = 0;
};

namespace {

using EventPointer = std::shared_ptr<GroupEvent>;

// Queuing a collective and waiting for it each ask once or twice.
constexpr int kLastPollOfProgram = 16;
// This ends a loop that queues other collectives as it polls.
constexpr int kLastDirectPoll = 64;
// A device's queue is finite, so a host that never waits is held back. That
// also bounds the works that a group keeps.
constexpr size_t kMostWorksQueued = 4096;

std::atomic<bool> has_communicator = false;
std::atomic<bool> has_met_timeout_check = false;

struct ThreadsGroups {
  // The streams whose last collective has no event yet, and its communicator.
  std::vector<std::pair<StreamRef, const void*>> unrecorded;
  const std::shared_ptr<std::atomic<Time>> awaiting_since =
      std::make_shared<std::atomic<Time>>();

  // Of the events that it was last told are not done.
  EventPointer last;
  EventPointer oldest;
  std::set<const void*> communicators;
  int64_t refusals = 0;
  // The innermost callers of that last query, until the clock is next read.
  std::array<uintptr_t, 2> pollers{};
};

ThreadsGroups& ThisThreadsGroups() {
  return accel::internal::ThreadLocal<ThreadsGroups>();
}

[[noreturn]] void StopForUnknownCaller(std::string_view what) {
  TheMachine().Stop(absl::StrCat(
      "the simulator does not know the process groups of this build of torch, "
      "so it cannot check them: ",
      what));
}

bool HasHostWaitedFor(GroupEvent& work) {
  return work.is_over || TheMachine().streams().HasWaitedFor(work.record);
}

// Returns whether it could, without blocking.
bool OrderHostAfter(const GroupEvent& work) {
  if (!TheMachine().remote_work().IsDone(work.record)) return false;
  TheMachine().streams().OrderHostAfter(work.record);
  return true;
}

void Queue(EventPointer work) {
  const auto works = TheRuntime().works.Lock();
  works->push_back(std::move(work));
  while (!works->empty() && HasHostWaitedFor(*works->front()))
    works->pop_front();
}

void HoldBackHost() {
  EventPointer oldest;
  if (const auto works = TheRuntime().works.Lock();
      works->size() > kMostWorksQueued) {
    oldest = std::move(works->front());
    works->pop_front();
  }
  // A receive may rightly wait for longer, and blocking could deadlock.
  if (oldest != nullptr && !OrderHostAfter(*oldest))
    TheRuntime().works.Lock()->push_back(std::move(oldest));
}

bool IsDoneForProgram(GroupEvent& work) {
  const int64_t queued = TheRuntime().collectives_queued;
  if (work.collectives_at_poll.exchange(queued) != queued) work.polls = 0;
  if (!IsCalledByProcessGroup(ReturnAddresses(), /*but_not=*/"WorkNCCL"))
    ++work.direct_polls;
  return (++work.polls >= kLastPollOfProgram ||
          work.direct_polls >= kLastDirectPoll) &&
         OrderHostAfter(work);
}

// Only the watchdog can complete the future of get_future_result, and nothing
// says that the program is waiting for that one. So this ends what may be a
// hang, and the run lists it.
bool IsDoneForWatchdog(GroupEvent& work) {
  const Time now = std::chrono::steady_clock::now();
  const Time blocked_since = *work.awaited_since;
  const bool may_hang =
      (blocked_since != Time() &&
       now - blocked_since >= std::chrono::seconds(10)) ||
      now - TheRuntime().last_queued_at.load() >= std::chrono::minutes(10);
  if (!may_hang || !OrderHostAfter(work)) return false;
  NoteReplacement("the program's wait for a collective", "a long pause");
  return true;
}

void NoteAnswer(const EventPointer& event, bool is_done, bool is_watchdog) {
  constexpr int kMostRefusalsWithNoCheck = 100;
  ThreadsGroups& thread = ThisThreadsGroups();
  if (is_done) {
    if (thread.oldest == event) thread.oldest = nullptr;
    thread.last = nullptr;
    thread.pollers = {};
    return;
  }
  thread.last = event;
  const std::vector<uintptr_t> stack = ReturnAddresses();
  const Frames callers = FramesOfCaller(stack).subspan(0, 2);
  std::ranges::copy(callers, thread.pollers.begin());
  if (!is_watchdog || event->communicator == nullptr) return;
  thread.communicators.insert(event->communicator);
  if (thread.oldest == nullptr) thread.oldest = event;
  if (++thread.refusals > kMostRefusalsWithNoCheck && !has_met_timeout_check)
    StopForUnknownCaller("its watchdog checks for time-outs in a new way");
}

// Older groups check a work's time before they ask after it, in a function of
// its own. Newer ones do so just after, in the function that asked.
enum class ClockUse { kOther, kBeforeQuery, kAfterQuery };

ClockUse UseOfClockAt(const void* caller) {
  const auto pollers = std::exchange(ThisThreadsGroups().pollers, {});
  const std::string_view symbol = SymbolAround(caller);
  if (absl::StrContains(symbol, "12checkTimeout"))
    return ClockUse::kBeforeQuery;
  if (pollers[0] == 0 ||
      !(symbol.empty() || absl::StrContains(symbol, "11checkStatus")))
    return ClockUse::kOther;
  const void* const function =
      _Unwind_FindEnclosingFunction(const_cast<void*>(caller));
  return std::ranges::any_of(pollers,
                             [function](uintptr_t poller) {
                               return function ==
                                      _Unwind_FindEnclosingFunction(
                                          reinterpret_cast<void*>(poller));
                             })
             ? ClockUse::kAfterQuery
             : ClockUse::kOther;
}

// Time passes for a work only while some rank has not come. A watchdog may stop
// at its oldest work, so that one ages while any later one is held up.
Time ReadClock(const void* caller, Time now) {
  static const ModuleRange libtorch_cuda = ModuleNamed("libtorch_cuda.so");
  if (!libtorch_cuda.Contains(caller)) return now;
  const ClockUse use = UseOfClockAt(caller);
  if (use == ClockUse::kOther) return now;
  has_met_timeout_check = true;
  const ThreadsGroups& thread = ThisThreadsGroups();
  const bool is_watchdog = OwnerOfThisThread() == ThreadOwner::kProcessGroup;
  const bool is_of_last = !is_watchdog || use == ClockUse::kAfterQuery;
  const EventPointer& work = is_of_last ? thread.last : thread.oldest;
  PendingCollectives* const pending = TheMachine().remote_work().collectives();
  if (work == nullptr || pending == nullptr) return {};
  if (is_of_last && !TheMachine().remote_work().IsDone(work->record))
    return now;
  const std::optional<Time> held_up_since =
      pending->OldestUnready([&thread](const RemoteOperation& operation) {
        return thread.communicators.contains(operation.communicator);
      });
  return held_up_since ? work->recorded_at + (now - *held_up_since) : Time();
}

// The program has asked to wait until the watchdog has seen every work end.
void BeforeSleep(const void* caller) {
  static const ModuleRange libtorch_cuda = ModuleNamed("libtorch_cuda.so");
  if (!libtorch_cuda.Contains(caller) ||
      !absl::StrContains(SymbolAround(caller), "waitForPendingWorks"))
    return;
  const std::deque<EventPointer> works = *TheRuntime().works.Lock();
  for (const EventPointer& work : works) OrderHostAfter(*work);
}

void SetWaiting(const void* caller, bool is_waiting) {
  static const ModuleRange libtorch_python = ModuleNamed("libtorch_python.so");
  if (libtorch_python.Contains(caller))
    *ThisThreadsGroups().awaiting_since =
        is_waiting ? std::chrono::steady_clock::now() : Time();
}

}  // namespace

void ExpectProcessGroups() {
  static constexpr TimeHooks kHooks{ReadClock, BeforeSleep, SetWaiting};
  if (has_communicator.exchange(true) || accel_set_time_hooks == nullptr)
    return;
  // Each finds its library now, rather than under some lock of the program's.
  ReadClock(nullptr, {});
  BeforeSleep(nullptr);
  SetWaiting(nullptr, false);
  accel_set_time_hooks(&kHooks);
}

void NoteCollective(StreamRef stream, const void* communicator) {
  ++TheRuntime().collectives_queued;
  TheRuntime().last_queued_at = std::chrono::steady_clock::now();
  auto& unrecorded = ThisThreadsGroups().unrecorded;
  std::erase_if(unrecorded,
                [stream](const auto& each) { return each.first == stream; });
  unrecorded.emplace_back(stream, communicator);
}

EventPointer NewGroupEvent(StreamRef stream, const RecordedEvent& record,
                           const void* caller) {
  if (!has_communicator || !IsInLibTorchCuda(caller) ||
      !IsCalledByProcessGroup(ReturnAddresses()))
    return nullptr;
  ThreadsGroups& thread = ThisThreadsGroups();
  auto event = std::make_shared<GroupEvent>();
  event->record = record;
  event->awaited_since = thread.awaiting_since;
  const auto collective = std::ranges::find(
      thread.unrecorded, stream, &std::pair<StreamRef, const void*>::first);
  if (collective == thread.unrecorded.end()) return event;
  event->communicator = collective->second;
  thread.unrecorded.erase(collective);
  Queue(event);
  HoldBackHost();
  return event;
}

bool IsGroupEventDone(const EventPointer& event) {
  const ThreadOwner asker = OwnerOfThisThread();
  if (asker == ThreadOwner::kOtherPartOfLibTorch)
    StopForUnknownCaller("an unknown thread watches its work");
  const bool is_watchdog = asker == ThreadOwner::kProcessGroup;
  // That a work has started orders nothing.
  const bool is_done = HasHostWaitedFor(*event) ||
                       (event->communicator == nullptr
                            ? TheMachine().remote_work().IsDone(event->record)
                        : is_watchdog ? IsDoneForWatchdog(*event)
                                      : IsDoneForProgram(*event));
  NoteAnswer(event, is_done, is_watchdog);
  return is_done;
}

void CheckIsNotWatchdog() {
  if (has_communicator && OwnerOfThisThread() == ThreadOwner::kProcessGroup)
    StopForUnknownCaller("its watchdog polls an event of unknown origin");
}

void EndWorksOf(const void* communicator) {
  const std::deque<EventPointer> works = *TheRuntime().works.Lock();
  for (const EventPointer& work : works) {
    if (work->communicator != communicator) continue;
    OrderHostAfter(*work);
    work->is_over = true;
  }
}

}  // namespace accel::sim::internal::cuda
