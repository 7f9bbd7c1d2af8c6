// A process group watches each of its works through an event, and remembers a
// "done" for the program: work.wait() may then skip its wait. So "done" must
// order the host, and the group's own threads must not be the ones to hear it
// first, or a pause would hide a missing wait. They hear it only once the
// program has waited. Meanwhile their clock stands still, so that a work which
// is really done never times out.
#pragma once

#include <memory>

#include "accel/sim/machine/driver.h"
#include "accel/sim/machine/scheduler.h"

namespace accel::sim::internal::cuda {

// What a process group's event stands for.
struct GroupEvent;

// This thread has queued a collective. If a process group records the next
// event on that stream, it is the end of its work.
void NoteCollective(StreamRef stream, const void* communicator);
// Call this before a communicator is used.
void ExpectProcessGroups();

// For an event that is being recorded. Null unless a process group is the
// caller.
std::shared_ptr<GroupEvent> NewGroupEvent(StreamRef stream,
                                          const RecordedEvent& record,
                                          const void* caller);
// The answer to a query.
bool IsGroupEventDone(const std::shared_ptr<GroupEvent>& event);
// Call this for a query of any other event.
void CheckIsNotWatchdog();

// The program is closing the communicator, which waits for its work.
void EndWorksOf(const void* communicator);

}  // namespace accel::sim::internal::cuda
