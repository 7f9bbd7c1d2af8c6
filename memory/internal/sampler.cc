#include "accel/memory/internal/sampler.h"

#include <pthread.h>

#include <cstdlib>
#include <set>
#include <tuple>
#include <utility>

namespace accel::internal {

// The samplers that are running.
struct Sampler::All {
  std::mutex mutex;
  std::set<Sampler*> samplers;
  bool exiting = false;
};

Sampler::All& Sampler::all() {
  static All* const instance = [] {
    pthread_atfork([] { all().mutex.lock(); }, [] { all().mutex.unlock(); },
                   [] {
                     // The threads do not exist here, so they can be neither
                     // joined nor destroyed.
                     for (Sampler* sampler : std::exchange(all().samplers, {}))
                       std::ignore = sampler->worker_.release();
                     all().mutex.unlock();
                   });
    return new All;
  }();
  return *instance;
}

void Sampler::StopAtExit() {
  std::atexit([] {
    const std::lock_guard lock(all().mutex);
    all().exiting = true;
    while (!all().samplers.empty()) (*all().samplers.begin())->StopLocked();
  });
}

Sampler::Sampler(absl::Duration interval, std::function<void()> sample)
    : worker_(std::make_unique<Worker>()) {
  const std::lock_guard lock(all().mutex);
  if (all().exiting) return;
  StopAtExit();
  worker_->thread = std::thread([&worker = *worker_, interval,
                                 sample = std::move(sample)] {
    std::unique_lock running(worker.mutex);
    while (!worker.wake.wait_for(running, absl::ToChronoNanoseconds(interval),
                                 [&] { return worker.stopping; }))
      sample();
  });
  all().samplers.insert(this);
}

Sampler::~Sampler() {
  const std::lock_guard lock(all().mutex);
  StopLocked();
}

void Sampler::StopLocked() {
  if (all().samplers.erase(this) == 0) return;
  {
    const std::lock_guard lock(worker_->mutex);
    worker_->stopping = true;
  }
  worker_->wake.notify_one();
  worker_->thread.join();
}

}  // namespace accel::internal
