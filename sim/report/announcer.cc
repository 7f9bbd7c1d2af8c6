#include "accel/sim/report/announcer.h"

#include <poll.h>
#include <signal.h>
#include <unistd.h>

#include <tuple>

namespace accel::sim::internal {

Announcer::Announcer(HazardLog& log) : process_(getpid()) {
  sem_init(&wake_, /*pshared=*/0, /*value=*/0);
  // The thread inherits this mask, and so never takes a signal that was meant
  // for the program.
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  thread_ = std::make_unique<std::thread>([this, &log] { Serve(log); });
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

Announcer::~Announcer() {
  if (getpid() != process_) {
    std::ignore = thread_.release();
    return;
  }
  stopping_ = true;
  sem_post(&wake_);
  thread_->join();
  sem_destroy(&wake_);
}

void Announcer::Serve(HazardLog& log) {
  while (!stopping_) {
    sem_wait(&wake_);
    const int64_t requested = requested_;
    log.Announce();
    served_ = requested;
  }
}

void Announcer::AnnounceAndWait() {
  if (getpid() != process_) return;
  const int64_t request = ++requested_;
  sem_post(&wake_);
  for (int milliseconds = 0; served_ < request && milliseconds < 10'000;
       ++milliseconds)
    poll(nullptr, 0, /*timeout=*/1);
}

}  // namespace accel::sim::internal
