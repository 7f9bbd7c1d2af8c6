#include "accel/stream/prefetcher.h"

#include <algorithm>
#include <map>
#include <utility>

#include "ATen/core/Tensor.h"
#include "absl/strings/str_cat.h"
#include "c10/core/GradMode.h"
#include "c10/core/InferenceMode.h"

#include "accel/base/status_macros.h"
#include "accel/base/text.h"
#include "accel/device/torch/convert.h"
#include "accel/device/torch/errors.h"
#include "accel/stream/internal/copy.h"
#include "accel/stream/internal/stream_access.h"

namespace accel {
namespace {

using internal::Located;

absl::Status MovedFrom() {
  return absl::FailedPreconditionError("the prefetcher was moved from");
}

struct Weight {
  at::Tensor given;     // The caller's tensor.
  at::Tensor original;  // Its data, to put back after use in place.
  at::Tensor source;    // What is uploaded: that, or a pinned copy.
  size_t first_twin;    // Its first position in the layer, for a tied weight.
};

struct Layer {
  std::vector<Weight> weights;
  int64_t bytes = 0;
};

struct Upload {
  std::vector<at::Tensor> tensors;
  Event done;
};

absl::StatusOr<Layer> DescribeLayer(const std::vector<at::Tensor>& tensors,
                                    size_t number) {
  constexpr int64_t kBlockBytes = 512;
  Layer layer;
  for (const at::Tensor& tensor : tensors) {
    if (!tensor.defined() || !tensor.is_cpu() ||
        tensor.layout() != c10::kStrided) {
      return absl::InvalidArgumentError(absl::StrCat(
          "tensor ", layer.weights.size(), " of layer ", number, " is ",
          tensor.defined() ? "not a dense CPU tensor" : "undefined"));
    }
    const size_t twin = std::ranges::find_if(tensors,
                                             [&](const at::Tensor& other) {
                                               return other.is_same(tensor);
                                             }) -
                        tensors.begin();
    if (twin == layer.weights.size())
      layer.bytes +=
          (tensor.numel() * tensor.element_size() + kBlockBytes - 1) /
          kBlockBytes * kBlockBytes;
    const at::Tensor data = tensor.variable_data();
    layer.weights.push_back({tensor, data, data, twin});
  }
  return layer;
}

absl::Status Pin(std::vector<Layer>& layers, const Located& device) {
  absl::Status status = CatchTorchErrors([&] {
    std::map<const void*, at::Tensor> copies;
    for (Layer& layer : layers) {
      for (Weight& weight : layer.weights) {
        at::Tensor& copy = copies[weight.given.unsafeGetTensorImpl()];
        if (!copy.defined()) copy = internal::Pinned(weight.source, device);
        weight.source = copy;
      }
    }
  });
  if (status.ok()) return status;
  return {
      status.code(),
      absl::StrCat(
          "cannot pin the layers; PrefetchOptions::pin = false does without: ",
          status.message())};
}

}  // namespace

// Layers live in the transfer stream's memory. That stream waits for a layer's
// last use before the layer is freed, so the next upload can take its place at
// once; record_stream would hold the memory back, and break the budget.
class Prefetcher::State {
 public:
  State(const internal::BackendTable& backends, Located device, Stream transfer,
        std::vector<Layer> layers, PrefetchOptions options, bool in_place)
      : backends_(backends),
        device_(device),
        transfer_(transfer),
        layers_(std::move(layers)),
        options_(options),
        in_place_(in_place) {}

  ~State() {
    EvictAll().IgnoreError();
    transfer_.Synchronize().IgnoreError();
    layers_.clear();
    if (options_.pin)
      device_.state->backend().memory->ReleasePinnedCache().IgnoreError();
  }

  int layer_count() const { return static_cast<int>(layers_.size()); }

  int64_t resident_bytes() const {
    int64_t bytes = 0;
    for (const auto& [layer, upload] : resident_) bytes += layers_[layer].bytes;
    return bytes;
  }

  absl::StatusOr<absl::Span<const at::Tensor>> Acquire(int layer) {
    ACCEL_RETURN_IF_ERROR(EndUse());
    if (layer < 0 || layer >= layer_count()) {
      return absl::OutOfRangeError(
          absl::StrCat("there is no layer ", layer, " among ", layer_count()));
    }
    const auto is_trainable = [](const Weight& weight) {
      return weight.given.requires_grad();
    };
    if (in_place_ && c10::GradMode::is_enabled() &&
        std::ranges::any_of(layers_[layer].weights, is_trainable)) {
      return absl::FailedPreconditionError(
          "autograd would keep every layer on the device; run the model under "
          "torch::NoGradGuard");
    }
    const std::vector<int> window = Window(layer);
    std::erase_if(resident_, [&](const auto& entry) {
      return std::ranges::count(window, entry.first) == 0;
    });
    for (const int wanted : window) {
      if (!resident_.contains(wanted))
        ACCEL_RETURN_IF_ERROR(StartUpload(wanted));
    }
    ACCEL_RETURN_IF_ERROR(BeginUse(layer));
    return resident_[layer].tensors;
  }

  absl::Status EvictAll() {
    const absl::Status status = EndUse();
    resident_.clear();
    return status;
  }

 private:
  struct Use {
    int layer;
    Stream stream;
  };

  // The layers that should be resident while `first` is in use.
  std::vector<int> Window(int first) const {
    std::vector<int> window;
    int64_t bytes = 0;
    for (int ahead = 0; ahead <= options_.lookahead && ahead < layer_count();
         ++ahead) {
      const int layer = (first + ahead) % layer_count();
      bytes += layers_[layer].bytes;
      if ((layer < first && !options_.cyclic) ||
          bytes > options_.budget_bytes.value_or(bytes))
        break;
      window.push_back(layer);
    }
    return window;
  }

  absl::Status StartUpload(int layer) {
    ACCEL_ASSIGN_OR_RETURN(const StreamGuard guard, MakeStreamGuard(transfer_));
    Upload upload;
    for (const Weight& weight : layers_[layer].weights) {
      if (weight.first_twin < upload.tensors.size()) {
        upload.tensors.push_back(upload.tensors[weight.first_twin]);
      } else {
        ACCEL_ASSIGN_OR_RETURN(upload.tensors.emplace_back(), Send(weight));
      }
    }
    ACCEL_RETURN_IF_ERROR(upload.done.Record(transfer_));
    resident_[layer] = std::move(upload);
    return absl::OkStatus();
  }

  absl::StatusOr<at::Tensor> Send(const Weight& weight) const {
    // set_data refuses to mix inference tensors with ordinary ones.
    const c10::InferenceMode as_the_original(weight.original.is_inference());
    return internal::CopyTo(backends_, weight.source, device_.device(),
                            /*non_blocking=*/true);
  }

  absl::Status BeginUse(int layer) {
    ACCEL_ASSIGN_OR_RETURN(const Stream stream,
                           device_.state->CurrentStream(device_.index));
    const Upload& upload = resident_[layer];
    ACCEL_RETURN_IF_ERROR(stream.Wait(upload.done));
    use_ = Use{layer, stream};
    if (!in_place_) return absl::OkStatus();
    const absl::Status status = CatchTorchErrors([&] {
      for (size_t i = 0; i < upload.tensors.size(); ++i)
        layers_[layer].weights[i].given.set_data(upload.tensors[i]);
    });
    if (!status.ok()) EndUse().IgnoreError();
    return status;
  }

  absl::Status EndUse() {
    const std::optional<Use> use = std::exchange(use_, std::nullopt);
    if (!use) return absl::OkStatus();
    absl::Status status = CatchTorchErrors([&] {
      if (!in_place_) return;
      for (const Weight& weight : layers_[use->layer].weights)
        weight.given.set_data(weight.original);
    });
    status.Update(transfer_.Wait(use->stream));
    // Whoever still holds a tensor or a view of it may go on using it there.
    for (const at::Tensor& tensor : resident_[use->layer].tensors) {
      const auto ours = std::ranges::count_if(
          resident_[use->layer].tensors,
          [&](const at::Tensor& other) { return other.is_same(tensor); });
      if (static_cast<int64_t>(tensor.use_count()) > ours ||
          tensor.storage().use_count() > 1)
        status.Update(internal::RecordUse(tensor, use->stream));
    }
    return status;
  }

  const internal::BackendTable& backends_;
  const Located device_;
  const Stream transfer_;
  std::vector<Layer> layers_;
  const PrefetchOptions options_;
  const bool in_place_;
  std::map<int, Upload> resident_;
  std::optional<Use> use_;
};

absl::StatusOr<Prefetcher> internal::MakePrefetcher(
    const BackendTable& backends,
    const std::vector<std::vector<at::Tensor>>& tensors, Device device,
    const PrefetchOptions& options, bool in_place) {
  if (options.lookahead < 0)
    return absl::InvalidArgumentError(absl::StrCat(
        "the lookahead is ", options.lookahead, "; use 0 or more"));
  if (tensors.empty())
    return absl::InvalidArgumentError("there are no layers to prefetch");
  ACCEL_ASSIGN_OR_RETURN(const Located where, backends.Locate(device));
  std::vector<Layer> layers;
  for (const std::vector<at::Tensor>& layer : tensors) {
    const size_t number = layers.size();
    ACCEL_ASSIGN_OR_RETURN(layers.emplace_back(), CatchTorchErrors([&] {
                             return DescribeLayer(layer, number);
                           }));
    if (options.budget_bytes && layers.back().bytes > *options.budget_bytes) {
      return absl::InvalidArgumentError(
          absl::StrCat("the budget of ", FormatBytes(*options.budget_bytes),
                       " is smaller than layer ", number,
                       "; it needs at least ", layers.back().bytes, " bytes"));
    }
  }

  const Capabilities capabilities = where.state->device().capabilities();
  PrefetchOptions in_force = options;
  if (!capabilities.Has(Capability::kConcurrentStreams)) in_force.lookahead = 0;
  in_force.pin &= capabilities.Has(Capability::kPinnedMemory);
  // A stream of its own, since its waits would hold up other copies.
  ACCEL_ASSIGN_OR_RETURN(
      const StreamId id,
      where.state->backend().stream->NewStream(where.index, /*priority=*/0));
  if (absl::Status pinned =
          in_force.pin ? Pin(layers, where) : absl::OkStatus();
      !pinned.ok()) {
    layers.clear();
    where.state->backend().memory->ReleasePinnedCache().IgnoreError();
    return pinned;
  }
  const Stream transfer =
      StreamAccess::Make(where.state->backend(), where.index, id);
  return Prefetcher(std::make_unique<Prefetcher::State>(
      backends, where, transfer, std::move(layers), in_force, in_place));
}

Prefetcher::Prefetcher(std::unique_ptr<State> state)
    : state_(std::move(state)) {}
Prefetcher::Prefetcher(Prefetcher&&) noexcept = default;
Prefetcher& Prefetcher::operator=(Prefetcher&&) noexcept = default;
Prefetcher::~Prefetcher() = default;

int Prefetcher::layer_count() const {
  return state_ == nullptr ? 0 : state_->layer_count();
}

int64_t Prefetcher::resident_bytes() const {
  return state_ == nullptr ? 0 : state_->resident_bytes();
}

absl::StatusOr<absl::Span<const at::Tensor>> Prefetcher::Acquire(int layer) {
  if (state_ == nullptr) return MovedFrom();
  return state_->Acquire(layer);
}

absl::Status Prefetcher::EvictAll() {
  return state_ == nullptr ? MovedFrom() : state_->EvictAll();
}

}  // namespace accel
