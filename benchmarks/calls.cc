// What accel adds to LibTorch's own calls, in nanoseconds. Both sides run on
// the same simulated device, whose calls are cheaper than a driver's.
#include <string_view>

#include "accel/benchmarks/compare.h"
#include "accel/benchmarks/hot_calls.h"
#include "accel/testing/sim.h"

namespace accel::benchmarks {
namespace {

void Call(benchmark::State& state, std::string_view wanted) {
  const sim::ScopedMachine machine("cuda=2");
  ForEachHotCall(machine.device(1),
                 [&](std::string_view name, auto raw, auto ours) {
                   if (name == wanted) CompareCalls(state, raw, ours);
                 });
}

BENCHMARK_CAPTURE(Call, ParseDevice, "ParseDevice");
BENCHMARK_CAPTURE(Call, DeviceGuard, "DeviceGuard");
BENCHMARK_CAPTURE(Call, StreamGuard, "StreamGuard");
BENCHMARK_CAPTURE(Call, CurrentStream, "CurrentStream");
BENCHMARK_CAPTURE(Call, EventRecord, "EventRecord");
BENCHMARK_CAPTURE(Call, EventWait, "EventWait");
BENCHMARK_CAPTURE(Call, MemoryRead, "MemoryRead");
BENCHMARK_CAPTURE(Call, SmallCopy, "SmallCopy");
BENCHMARK_CAPTURE(Call, SmallTo, "SmallTo");

}  // namespace
}  // namespace accel::benchmarks
