// The program's host functions, and the copies that must wait for them. Each
// stream's run in order on a thread of their own, since a function may wait for
// the thread that queued it. Thread-safe.
#pragma once

#include <atomic>
#include <functional>

#include "accel/sim/shims/cuda/remote_work.h"
#include "accel/sim/host/pages.h"
#include "accel/sim/machine/driver.h"

namespace accel::sim::internal::cuda {

// It is not inline, or a front end's library would have a copy of its own.
extern std::atomic<bool> has_host_tasks;

void QueueHostFunction(StreamRef stream, std::function<void()> function);

// Whether a copy that was queued now would have to wait for a task.
bool IsBehindHostTask(StreamRef stream);
// For a copy that has just been submitted. `move` uses that device memory, and
// is called only when something needs it.
void QueueCopy(StreamRef stream, AddressRange on_device,
               std::function<void()> move);

// Blocks until those tasks have ended.
void FinishHostTasks(RemoteWork::Filter filter);
// The same, where hardware would not block. If the tasks do not end, the
// process is stopped, with a message that names `use`.
void FinishHostTasksEarly(RemoteWork::Filter filter, const char* use);
// Asking also sets them going.
bool AreHostTasksDone(RemoteWork::Filter filter);

}  // namespace accel::sim::internal::cuda
