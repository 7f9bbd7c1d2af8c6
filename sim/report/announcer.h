#pragma once

#include <semaphore.h>
#include <sys/types.h>

#include <atomic>
#include <cstdint>
#include <memory>
#include <thread>

#include "accel/sim/report/hazard_log.h"

namespace accel::sim::internal {

// A thread that announces hazards on behalf of a signal handler, which must not
// resolve stacks itself. The report cannot simply wait for the program's next
// call, because the program may crash or call _exit first.
class Announcer {
 public:
  explicit Announcer(HazardLog& log);
  ~Announcer();

  // Async-signal-safe. It gives up waiting after ten seconds, in case the
  // interrupted thread holds a lock that the announcement needs.
  void AnnounceAndWait();

 private:
  void Serve(HazardLog& log);

  // A forked child has this object, but not its thread.
  const pid_t process_;
  sem_t wake_;
  std::atomic<int64_t> requested_ = 0;
  std::atomic<int64_t> served_ = 0;
  std::atomic<bool> stopping_ = false;
  std::unique_ptr<std::thread> thread_;
};

}  // namespace accel::sim::internal
