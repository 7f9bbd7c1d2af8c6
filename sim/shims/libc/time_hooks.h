// A process group times its work, and waits for its watchdog, through no call
// to CUDA. The preloaded library takes the place of the three functions that it
// uses, so that sim/shims/cuda/process_groups.cc can hear of them.
#pragma once

#include <chrono>

namespace accel::sim::internal {

// `caller` is the call's return address.
struct TimeHooks {
  using Time = std::chrono::steady_clock::time_point;

  // Returns what the steady clock should read.
  Time (*read_clock)(const void* caller, Time now);
  void (*before_sleep)(const void* caller);
  // Called before and after a wait on a std::condition_variable.
  void (*set_waiting)(const void* caller, bool is_waiting);
};

// The hooks must live as long as the process.
extern "C" __attribute__((weak)) void accel_set_time_hooks(
    const TimeHooks* hooks);

}  // namespace accel::sim::internal
