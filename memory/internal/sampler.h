#pragma once

#include <condition_variable>
#include <functional>
#include <memory>
#include <thread>

#include "absl/base/thread_annotations.h"
#include "absl/time/time.h"

#include "accel/base/mutex.h"

namespace accel::internal {

// Calls a function at intervals on a thread of its own. It also stops when the
// process exits, before the vendor's library is torn down; holds no lock across
// a fork; and is inert in a forked child.
class Sampler {
 public:
  Sampler(absl::Duration interval, std::function<void()> sample);
  ~Sampler();

  // Makes every sampler stop before the static objects that exist now are
  // destroyed. A new sampler calls it.
  static void StopAtExit();

 private:
  struct Worker {
    Mutex mutex;  // Held during each call.
    std::condition_variable_any wake;
    bool stopping ABSL_GUARDED_BY(mutex) = false;
    std::thread thread;
  };
  struct All;

  static All& all();

  std::unique_ptr<Worker> worker_;
};

}  // namespace accel::internal
