// The calls that programs make in their inner loops, each paired with the raw
// LibTorch call that it stands for.
#pragma once

#include <string>

#include "ATen/ops/ones.h"
#include "absl/log/absl_check.h"
#include "benchmark/benchmark.h"
#include "c10/core/CachingDeviceAllocator.h"
#include "c10/core/DeviceGuard.h"
#include "c10/core/Event.h"
#include "c10/core/StreamGuard.h"

#include "accel/device/accel.h"

namespace accel::benchmarks {

// Calls visit(name, raw, ours) for each pair. `device` must have streams of its
// own, and LibTorch's common allocator.
template <typename Visit>
void ForEachHotCall(Device device, Visit visit) {
  using benchmark::DoNotOptimize;
  const c10::Device torch_device = ToTorch(device).value();
  const Stream stream = NewStream(device).value();
  const Stream other = NewStream(device).value();
  const c10::Stream torch_stream = ToTorch(stream).value();
  const c10::Stream torch_other = ToTorch(other).value();
  Event event = stream.Record().value();
  c10::Event torch_event(torch_device.type());
  torch_event.record(torch_stream);
  const at::Tensor source = at::ones({64});
  const at::Tensor target = source.to(torch_device);

  std::string name = device.ToString();
  visit(
      "ParseDevice", [&] { DoNotOptimize(c10::Device(name).index() + 0); },
      [&] { DoNotOptimize(ParseDevice(name)->index() + 0); });
  visit(
      "DeviceGuard", [&] { const c10::DeviceGuard guard(torch_device); },
      [&] { ABSL_CHECK(MakeDeviceGuard(device).ok()); });
  visit(
      "StreamGuard", [&] { const c10::StreamGuard guard(torch_stream); },
      [&] { ABSL_CHECK(MakeStreamGuard(stream).ok()); });
  visit(
      "CurrentStream",
      [&] {
        DoNotOptimize(c10::impl::getDeviceGuardImpl(torch_device.type())
                          ->getStream(torch_device));
      },
      [&] { ABSL_CHECK(CurrentStream(device).ok()); });
  visit(
      "EventRecord", [&] { torch_event.record(torch_stream); },
      [&] { ABSL_CHECK(event.Record(stream).ok()); });
  visit(
      "EventWait", [&] { torch_event.block(torch_other); },
      [&] { ABSL_CHECK(other.Wait(event).ok()); });
  visit(
      "MemoryRead",
      [&] {
        DoNotOptimize(c10::getDeviceAllocator(torch_device.type())
                          ->getDeviceStats(torch_device.index()));
      },
      [&] { ABSL_CHECK(GetMemoryStats(device).ok()); });
  visit(
      "SmallCopy", [&] { target.copy_(source, /*non_blocking=*/true); },
      [&] { ABSL_CHECK(Copy(target, source).ok()); });
  visit(
      "SmallTo",
      [&] { source.to(torch_device, c10::kFloat, /*non_blocking=*/true); },
      [&] { ABSL_CHECK(To(source, device).ok()); });
}

}  // namespace accel::benchmarks
