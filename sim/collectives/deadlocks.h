#pragma once

#include <sys/types.h>

#include <chrono>
#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <optional>
#include <set>
#include <string>

#include "accel/sim/collectives/queues.h"
#include "accel/sim/collectives/transport.h"
#include "accel/sim/machine/remote_work.h"

namespace accel::sim::internal::collectives {

// Finds exchanges that wait for each other in a ring, as Chandy, Misra and Haas
// do. A probe goes from an exchange to each rank that it is waiting for, and on
// to whatever keeps that rank from starting its own. One that comes back to an
// exchange that it has passed proves a deadlock. All of this needs the
// transport's lock.
class Deadlocks {
 public:
  struct Verdict {
    // Empty if the ring is closed only by a wait that the simulator imposed.
    std::optional<UnresolvedHazard> hazard;
    // If so, the ring can be broken by letting its sends end.
    bool has_send;
    // Each rank's call and line.
    std::string calls;
  };
  struct HostWait {
    Pending* exchange;
    Waiter waiter;
    pid_t thread = ThreadId();
    bool is_of_autograd = IsAutogradThread();
    std::chrono::steady_clock::time_point since =
        std::chrono::steady_clock::now();
  };

  // `resolve` is called for each of this process's exchanges in a ring.
  Deadlocks(Transport& transport, const Queues& queues,
            std::function<void(Pending&, const Verdict&)> resolve);

  void Listen();
  // Sends probes from whatever `exchange` is waiting behind.
  void LookFrom(Pending& exchange);
  void NoteSent(MessageKey message);
  // This thread may make more calls for the device.
  void NoteCaller(const SimDevice* device);
  // One for each thread that is blocked.
  std::list<HostWait>& host_waits() { return host_waits_; }

 private:
  static pid_t ThreadId();
  static bool IsAutogradThread();
  bool AreCallersBlocked(const SimDevice* device);
  void Follow(const Json& probe);
  void Visit(Pending& exchange, Json probe, bool is_imposed);
  void Resolve(const Json& ring);

  Transport& transport_;
  const Queues& queues_;
  const std::function<void(Pending&, const Verdict&)> resolve_;
  int64_t probes_ = 0;
  // The number of the last message of each series, by its key with number 0.
  std::map<MessageKey, int64_t> last_sent_;
  std::list<HostWait> host_waits_;
  std::map<const SimDevice*, std::set<pid_t>> callers_;
};

}  // namespace accel::sim::internal::collectives
