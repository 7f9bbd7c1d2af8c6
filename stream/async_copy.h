#pragma once

#include <memory>
#include <optional>

#include "absl/status/statusor.h"

#include "accel/stream/internal/backend_state.h"
#include "accel/stream/stream.h"

namespace at {
class Tensor;
}

namespace accel {

class AsyncCopy;

namespace internal {

absl::StatusOr<AsyncCopy> StartCopy(const BackendTable& backends,
                                    const at::Tensor& source, Device device,
                                    const std::optional<Stream>& stream);

}  // namespace internal

// A copy in flight, from CopyAsync. It keeps both tensors alive, and gives out
// the result only after a wait. Leave the source unchanged until the copy is
// done. Destroying the handle blocks until then, so it is safe to drop at any
// time. Movable; its methods are thread-safe and may be called again.
class [[nodiscard]] AsyncCopy {
 public:
  AsyncCopy(AsyncCopy&&) noexcept;
  AsyncCopy& operator=(AsyncCopy&&) noexcept;
  ~AsyncCopy();

  // Whether the copy is done. Never blocks.
  absl::StatusOr<bool> Query() const;

  // Blocks until the copy is done. The result is for use on the host, or on
  // its device's current stream.
  absl::StatusOr<at::Tensor> Wait() const;

  // Makes `consumer`, a stream of the result's device, wait for the copy. The
  // result is for use on that stream. Blocks only if the result is on the CPU.
  absl::StatusOr<at::Tensor> WaitOn(const Stream& consumer) const;

 private:
  struct State;
  friend absl::StatusOr<AsyncCopy> internal::StartCopy(
      const internal::BackendTable&, const at::Tensor&, Device,
      const std::optional<Stream>&);
  explicit AsyncCopy(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

}  // namespace accel
