#include "accel/memory/internal/sampler.h"

#include <pthread.h>

#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <set>
#include <tuple>
#include <utility>

#include "absl/base/thread_annotations.h"

#include "accel/base/mutex.h"

namespace accel::internal {

// The samplers that are running.
struct Sampler::All {
  void Stop(Sampler& sampler) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
    if (samplers.erase(&sampler) == 0) return;
    Worker& worker = *sampler.worker_;
    {
      const ScopedLock lock(worker.mutex);
      worker.stopping = true;
    }
    worker.wake.notify_one();
    worker.thread.join();
  }

  // The three fork handlers pass the lock between them, unseen by the analysis.
  static void BeforeFork() ABSL_NO_THREAD_SAFETY_ANALYSIS {
    all().mutex.lock();
  }
  static void InParent() ABSL_NO_THREAD_SAFETY_ANALYSIS {
    all().mutex.unlock();
  }
  static void InChild() ABSL_NO_THREAD_SAFETY_ANALYSIS {
    // The threads do not exist here, so they cannot be joined or destroyed.
    for (Sampler* sampler : std::exchange(all().samplers, {}))
      std::ignore = sampler->worker_.release();
    all().mutex.unlock();
  }

  Mutex mutex;
  std::set<Sampler*> samplers ABSL_GUARDED_BY(mutex);
  bool exiting ABSL_GUARDED_BY(mutex) = false;
};

Sampler::All& Sampler::all() {
  static All* const instance = [] {
    pthread_atfork(All::BeforeFork, All::InParent, All::InChild);
    return new All;
  }();
  return *instance;
}

void Sampler::StopAtExit() {
  // Exit handlers cannot be removed. This allows two for every device, so only
  // a test process goes past it, long after its vendors' libraries were loaded.
  constexpr int64_t kMostHandlers = 256;
  static std::atomic<int64_t> handlers = 0;
  if (++handlers > kMostHandlers) return;
  std::atexit([] {
    const ScopedLock lock(all().mutex);
    all().exiting = true;
    while (!all().samplers.empty()) all().Stop(**all().samplers.begin());
  });
}

Sampler::Sampler(absl::Duration interval, std::function<void()> sample)
    : worker_(std::make_unique<Worker>()) {
  const ScopedLock lock(all().mutex);
  if (all().exiting) return;
  StopAtExit();
  worker_->thread =
      std::thread([&worker = *worker_, interval, sample = std::move(sample)] {
        const ScopedLock running(worker.mutex);
        const auto stopping = [&worker]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(
                                  worker.mutex) { return worker.stopping; };
        while (!worker.wake.wait_for(
            worker.mutex, absl::ToChronoNanoseconds(interval), stopping))
          sample();
      });
  all().samplers.insert(this);
}

Sampler::~Sampler() {
  const ScopedLock lock(all().mutex);
  all().Stop(*this);
}

}  // namespace accel::internal
