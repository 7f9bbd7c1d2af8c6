#include "accel/sim/shims/libc/time_hooks.h"

#include <pthread.h>
#include <time.h>

#include <atomic>
#include <cerrno>
#include <condition_variable>
#include <mutex>

namespace accel::sim::internal {
namespace {

constinit std::atomic<const TimeHooks*> time_hooks = nullptr;

}  // namespace

extern "C" void accel_set_time_hooks(const TimeHooks* hooks) {
  time_hooks = hooks;
}

// std::chrono::steady_clock::now.
TimeHooks::Time ReadSteadyClock() asm("_ZNSt6chrono3_V212steady_clock3nowEv");
TimeHooks::Time ReadSteadyClock() {
  timespec time{};
  clock_gettime(CLOCK_MONOTONIC, &time);
  const TimeHooks::Time now(std::chrono::seconds(time.tv_sec) +
                            std::chrono::nanoseconds(time.tv_nsec));
  const TimeHooks* const hooks = time_hooks;
  return hooks != nullptr ? hooks->read_clock(__builtin_return_address(0), now)
                          : now;
}

int Nanosleep(const timespec* time, timespec* left) asm("nanosleep");
int Nanosleep(const timespec* time, timespec* left) {
  if (const TimeHooks* const hooks = time_hooks)
    hooks->before_sleep(__builtin_return_address(0));
  const int error = clock_nanosleep(CLOCK_REALTIME, 0, time, left);
  if (error == 0) return 0;
  errno = error;
  return -1;
}

// std::condition_variable::wait.
void WaitOnCondition(
    std::condition_variable* condition,
    std::unique_lock<std::mutex>&
        lock) asm("_ZNSt18condition_variable4waitERSt11unique_lockISt5mutexE");
void WaitOnCondition(std::condition_variable* condition,
                     std::unique_lock<std::mutex>& lock) {
  const TimeHooks* const hooks = time_hooks;
  if (hooks != nullptr) hooks->set_waiting(__builtin_return_address(0), true);
  pthread_cond_wait(condition->native_handle(), lock.mutex()->native_handle());
  if (hooks != nullptr) hooks->set_waiting(__builtin_return_address(0), false);
}

}  // namespace accel::sim::internal
