// Runs a model that does not fit the device, a layer at a time.
//
//   torch::NoGradGuard no_grad;
//   auto prefetcher = accel::PrefetchModule(*blocks, device).value();
//   for (int i = 0; i < prefetcher.layer_count(); ++i) {
//     ABSL_CHECK_OK(prefetcher.Acquire(i));
//     x = blocks->at<Block>(i).forward(x);
//   }
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"

#include "accel/stream/internal/backend_state.h"

namespace at {
class Tensor;
}
namespace torch::nn {
class Module;
}

namespace accel {

struct PrefetchOptions {
  // How many layers are uploaded ahead. At most this many plus one are
  // resident.
  int lookahead = 1;
  // A limit on the resident layers' bytes, each tensor rounded up to 512. It
  // shortens the lookahead where it has to, and must hold the largest layer.
  std::optional<int64_t> budget_bytes;
  // Whether the first layers are uploaded behind the last, for the next pass.
  bool cyclic = false;
  // Whether to keep a pinned copy of each pageable tensor. Without one, uploads
  // overlap less. A tensor that is pinned already is used as it is.
  bool pin = true;
};

class Prefetcher;

namespace internal {

// With `in_place`, an acquired layer's own tensors point at the device.
absl::StatusOr<Prefetcher> MakePrefetcher(
    const BackendTable& backends,
    const std::vector<std::vector<at::Tensor>>& layers, Device device,
    const PrefetchOptions& options, bool in_place);

}  // namespace internal

// For inference: nothing is copied back, and the host tensors must not change
// while it lives. Where streams are emulated it makes plain copies, one layer
// at a time. Movable, and for one thread at a time.
class [[nodiscard]] Prefetcher {
 public:
  Prefetcher(Prefetcher&&) noexcept;
  Prefetcher& operator=(Prefetcher&&) noexcept;
  // Blocks for uploads in flight, frees all device and pinned memory, and
  // leaves a module as it found it.
  ~Prefetcher();

  int layer_count() const;
  int64_t resident_bytes() const;

  // Ends the use of the layer acquired before, starts the uploads ahead, and
  // returns this layer's tensors for use on the device's current stream until
  // the next call. Layers may come in any order. It blocks only for plain
  // copies. After an error no layer is acquired, and it may be called again.
  absl::StatusOr<absl::Span<const at::Tensor>> Acquire(int layer);

  // Ends the use of the acquired layer, and evicts every layer, even those that
  // were uploaded ahead. It is not needed between layers.
  absl::Status EvictAll();

 private:
  class State;
  friend absl::StatusOr<Prefetcher> internal::MakePrefetcher(
      const internal::BackendTable&,
      const std::vector<std::vector<at::Tensor>>&, Device,
      const PrefetchOptions&, bool);
  explicit Prefetcher(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

}  // namespace accel
