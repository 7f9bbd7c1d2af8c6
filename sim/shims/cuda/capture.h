// While a stream is capturing, its work is added to a graph and does not run.
// Functions here throw a Failure, and most failures spoil the capture, as they
// do in CUDA.
#pragma once

#include <memory>
#include <optional>
#include <string_view>

#include "absl/types/span.h"

#include "accel/sim/check/access.h"
#include "accel/sim/check/vector_clock.h"
#include "accel/sim/machine/driver.h"
#include "accel/sim/shims/cuda/errors.h"
#include "accel/sim/shims/cuda/graph.h"

namespace accel::sim::internal::cuda {

// It takes no lock.
bool IsAnyCapturing();
bool IsCapturing(StreamRef stream);

// `accesses` are those that `run` will make to device memory, and `name` must
// live as long as the process.
void AddNode(StreamRef stream, std::string_view name,
             absl::Span<const Access> accesses, Runner run);
// Runs it at once, unless the stream is capturing.
void RunOrAddNode(StreamRef stream, std::string_view name,
                  absl::Span<const Access> accesses, Runner run);

// What an event holds if it was recorded on a capturing stream.
struct CapturePoint {
  std::shared_ptr<struct Capture> capture;
  VectorClock after;
  SimDevice* device;
};

// Empty if the stream is not capturing.
std::optional<CapturePoint> PointOf(StreamRef stream);
// The stream joins the point's capture, if it is not in it yet.
void WaitForPoint(StreamRef stream, const CapturePoint& point);

void ForbidIfCapturing(StreamRef stream, Error error = kForbiddenInCapture);
void ForbidIfCapturing(const SimDevice& device);
// For the host's use of an event that stands for no work that was done.
[[noreturn]] void ForbidUseOf(const CapturePoint& point);
// For a call that the mode of a capture may forbid, whichever stream it names.
void ForbidUnsafeCall();

}  // namespace accel::sim::internal::cuda
