// The part of the speed goals that needs no clock: on its hot paths accel adds
// no allocation, and no lock.
#include "accel/benchmarks/hot_calls.h"

#include <dlfcn.h>
#include <pthread.h>

#include <cstdlib>
#include <map>
#include <new>
#include <string>

#include "accel/testing/sim.h"

namespace {

struct Costs {
  int allocations = 0;
  int locks = 0;
};

constinit thread_local Costs so_far;

}  // namespace

// Not inlined, or GCC takes new and free for a mismatched pair.
[[gnu::noinline]] void* operator new(size_t bytes) {
  ++so_far.allocations;
  if (void* memory = std::malloc(bytes)) return memory;
  throw std::bad_alloc();
}
[[gnu::noinline]] void operator delete(void* memory) noexcept {
  std::free(memory);
}
[[gnu::noinline]] void operator delete(void* memory,
                                       size_t /*bytes*/) noexcept {
  std::free(memory);
}

extern "C" int pthread_mutex_lock(pthread_mutex_t* mutex) noexcept {
  static auto* const real = reinterpret_cast<int (*)(pthread_mutex_t*)>(
      dlsym(RTLD_NEXT, "pthread_mutex_lock"));
  ++so_far.locks;
  return real(mutex);
}

namespace accel::benchmarks {
namespace {

// The least of several calls, since the simulator tidies up now and then.
template <typename Call>
Costs CostsOf(Call call) {
  Costs least{1000, 1000};
  for (int i = 0; i < 5; ++i) {
    so_far = {};
    call();
    least = {std::min(least.allocations, so_far.allocations),
             std::min(least.locks, so_far.locks)};
  }
  return least;
}

TEST(HotCalls, AddNoAllocationAndNoLock) {
  const sim::ScopedMachine machine("cuda=2");
  std::map<std::string, Costs> raw_costs;
  ForEachHotCall(machine.device(1), [&](const std::string& name, auto raw,
                                        auto ours) {
    const Costs before = raw_costs[name] = CostsOf(raw);
    const Costs after = CostsOf(ours);
    EXPECT_LE(after.allocations, name == "ParseDevice" ? 0 : before.allocations)
        << name;
    EXPECT_LE(after.locks, before.locks) << name;
  });
  EXPECT_GT(raw_costs["SmallTo"].allocations, 0) << "nothing was counted";
  EXPECT_GT(raw_costs["SmallTo"].locks, 0) << "nothing was counted";
}

TEST(HotCalls, CostNeitherWhereStreamsAreEmulated) {
  const sim::ScopedMachine machine("mps=1");
  for (const Device device : {machine.device(), Device()}) {
    const Stream stream = NewStream(device).value();
    const Costs costs = CostsOf([&] {
      ABSL_CHECK(MakeDeviceGuard(device).ok() && MakeStreamGuard(stream).ok() &&
                 CurrentStream(device).ok() && GetCapabilities(device).ok());
    });
    EXPECT_EQ(costs.allocations, 0) << device;
    EXPECT_EQ(costs.locks, 0) << device;
  }
}

}  // namespace
}  // namespace accel::benchmarks
