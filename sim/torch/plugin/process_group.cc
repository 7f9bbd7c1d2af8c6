#include "accel/sim/torch/plugin/process_group.h"

#include <algorithm>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "ATen/ops/stack.h"
#include "ATen/ops/zeros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "torch/csrc/distributed/c10d/Backend.hpp"
#include "torch/csrc/distributed/c10d/PrefixStore.hpp"
#include "torch/csrc/distributed/c10d/ProcessGroup.hpp"
#include "torch/csrc/distributed/c10d/Utils.hpp"
#include "torch/library.h"

#include "accel/base/guarded.h"
#include "accel/device/torch/convert.h"
#include "accel/sim/collectives/reduction.h"
#include "accel/sim/machine/active_machine.h"
#include "accel/sim/torch/plugin/collective_stream.h"
#include "accel/sim/torch/plugin/state.h"
#include "accel/sim/torch/plugin/xpu_collectives.h"

namespace accel::sim::internal {
namespace {

using at::Tensor;
using collectives::Request;
using Calls = CollectiveStream::Calls;
using TensorList = std::vector<Tensor>;
using WorkPointer = c10::intrusive_ptr<c10d::Work>;

// A type that the libraries lack can still be moved as bytes.
void SetElements(Request& request, const Tensor& tensor, int64_t count) {
  const c10::ScalarType type = tensor.scalar_type() == c10::kBool
                                   ? c10::kByte
                                   : c10::toRealValueType(tensor.scalar_type());
  request.type = collectives::kUint8;
  bool is_known = false;
  for (int i = 0; i < collectives::kDataTypeCount && !is_known; ++i) {
    const auto candidate = static_cast<collectives::DataType>(i);
    is_known = std::string_view(NameOf(candidate)) == c10::toString(type);
    if (is_known) request.type = candidate;
  }
  TORCH_CHECK_TYPE(is_known || !request.reduces(), "cannot reduce tensors of ",
                   type);
  request.count = count * tensor.element_size() / SizeOf(request.type);
}

const Tensor& Only(const TensorList& tensors) {
  TORCH_CHECK_VALUE(tensors.size() == 1, "Expecting one tensor only but got ",
                    tensors.size());
  return tensors[0];
}

Tensor Premultiplied(const Tensor& input, const c10d::ReduceOp& op) {
  if (op.op_ != c10d::ReduceOp::PREMUL_SUM) return input;
  TORCH_CHECK_VALUE(op.supplement_, "ReduceOp.PREMUL_SUM needs a factor");
  TORCH_CHECK_TYPE(input.is_floating_point(),
                   "ReduceOp.PREMUL_SUM needs a floating-point tensor");
  const auto& factor =
      dynamic_cast<const c10d::NCCLPreMulSumSupplement&>(*op.supplement_);
  const c10::NoGradGuard no_grad;
  return factor.tensor_factor.defined()
             ? input.mul(factor.tensor_factor.reshape({}))
             : input.mul(factor.double_factor);
}

// The vendors send such a list through one buffer, so any strides will do.
bool HaveOneShape(const TensorList& tensors) {
  return std::ranges::all_of(tensors, [&](const Tensor& tensor) {
    return tensor.sizes() == tensors[0].sizes() &&
           tensor.dtype() == tensors[0].dtype();
  });
}

// What the three vendors' groups have in common. Each is a port of NCCL's.
class VendorBackend final : public c10d::Backend {
 public:
  VendorBackend(const c10d::ProcessGroup& group, std::string name,
                c10::DeviceType type)
      : Backend(group.getRank(), group.getSize()),
        name_(std::move(name)),
        type_(type),
        store_(group.getStore()) {}

  // NOLINTNEXTLINE(readability-const-return-type)
  const std::string getBackendName() const override { return name_; }
  bool supportsCoalescing() const override { return true; }
  void setSequenceNumberForGroup() override {}
  uint64_t getSequenceNumberForGroup() override { return launches_; }

  WorkPointer broadcast(TensorList& tensors,
                        const c10d::BroadcastOptions& options) override {
    Calls calls{.results = tensors};
    Add(calls, Request::Kind::kBroadcast, Only(tensors), Only(tensors),
        c10d::ReduceOp::SUM, options.rootRank);
    return Launch(std::move(calls));
  }

  WorkPointer allreduce(TensorList& tensors,
                        const c10d::AllreduceOptions& options) override {
    Only(tensors);
    return allreduce_coalesced(tensors, {options});
  }
  WorkPointer allreduce_coalesced(
      TensorList& tensors,
      const c10d::AllreduceCoalescedOptions& options) override {
    Calls calls{.results = tensors};
    for (const Tensor& tensor : tensors)
      Add(calls, Request::Kind::kAllReduce, tensor, tensor, options.reduceOp);
    return Launch(std::move(calls));
  }
  WorkPointer reduce(TensorList& tensors,
                     const c10d::ReduceOptions& options) override {
    Calls calls{.results = tensors};
    Add(calls, Request::Kind::kReduce, Only(tensors), Only(tensors),
        options.reduceOp, options.rootRank);
    return Launch(std::move(calls));
  }

  WorkPointer allgather(std::vector<TensorList>& outputs, TensorList& inputs,
                        const c10d::AllgatherOptions& /*options*/) override {
    const TensorList& targets = OneForEachRank(outputs);
    CheckAlike(Only(inputs), targets[rank_]);
    Calls calls{.results = targets};
    if (HaveOneShape(targets)) {
      const Tensor flat = inputs[0].new_empty({size_, inputs[0].numel()});
      Add(calls, Request::Kind::kAllGather, inputs[0].contiguous(), flat);
      for (int rank = 0; rank < size_; ++rank)
        calls.copies.emplace_back(targets[rank],
                                  flat[rank].view(targets[rank].sizes()));
      return Launch(std::move(calls));
    }
    for (int root = 0; root < size_; ++root)
      Add(calls, Request::Kind::kBroadcast,
          root == rank_ ? inputs[0] : targets[root], targets[root],
          c10d::ReduceOp::SUM, root);
    return Launch(std::move(calls));
  }
  WorkPointer _allgather_base(Tensor& output, Tensor& input,
                              const c10d::AllgatherOptions& options) override {
    TensorList outputs = {output}, inputs = {input};
    return allgather_into_tensor_coalesced(outputs, inputs, options);
  }
  WorkPointer allgather_into_tensor_coalesced(
      TensorList& outputs, TensorList& inputs,
      const c10d::AllgatherOptions& /*options*/) override {
    Calls calls{.results = outputs};
    for (size_t i = 0; i < inputs.size(); ++i) {
      TORCH_CHECK_TYPE(inputs[i].dtype() == outputs.at(i).dtype(),
                       "output tensor must have the same type as input tensor");
      TORCH_CHECK_VALUE(inputs[i].numel() * size_ == outputs[i].numel(),
                        "output tensor size must be equal to world_size times "
                        "input tensor size");
      Add(calls, Request::Kind::kAllGather, inputs[i], outputs[i]);
    }
    return Launch(std::move(calls));
  }

  WorkPointer reduce_scatter(
      TensorList& outputs, std::vector<TensorList>& inputs,
      const c10d::ReduceScatterOptions& options) override {
    const TensorList& sources = OneForEachRank(inputs);
    CheckAlike(Only(outputs), sources[rank_]);
    Calls calls{.results = outputs};
    if (HaveOneShape(sources)) {
      Add(calls, Request::Kind::kReduceScatter,
          at::stack(sources).detach().contiguous(), outputs[0],
          options.reduceOp);
      return Launch(std::move(calls));
    }
    for (int root = 0; root < size_; ++root)
      Add(calls, Request::Kind::kReduce, sources[root],
          root == rank_ ? outputs[0] : sources[root], options.reduceOp, root);
    return Launch(std::move(calls));
  }
  WorkPointer _reduce_scatter_base(
      Tensor& output, Tensor& input,
      const c10d::ReduceScatterOptions& options) override {
    TensorList outputs = {output}, inputs = {input};
    return reduce_scatter_tensor_coalesced(outputs, inputs, options);
  }
  WorkPointer reduce_scatter_tensor_coalesced(
      TensorList& outputs, TensorList& inputs,
      const c10d::ReduceScatterOptions& options) override {
    Calls calls{.results = outputs};
    for (size_t i = 0; i < inputs.size(); ++i) {
      TORCH_CHECK_TYPE(
          inputs[i].dtype() == outputs.at(i).dtype(),
          "input tensor must be the same type as the output tensor.");
      TORCH_CHECK_VALUE(inputs[i].numel() == outputs[i].numel() * size_,
                        "input tensor must be the same size as output size "
                        "times world size");
      Add(calls, Request::Kind::kReduceScatter, inputs[i], outputs[i],
          options.reduceOp);
    }
    return Launch(std::move(calls));
  }

  WorkPointer gather(std::vector<TensorList>& outputs, TensorList& inputs,
                     const c10d::GatherOptions& options) override {
    Calls calls;
    AddMessage(calls, Request::Kind::kSend, Only(inputs), options.rootRank);
    if (options.rootRank == rank_) {
      calls.results = OneForEachRank(outputs);
      AddMessages(calls, Request::Kind::kReceive, calls.results);
    }
    return Launch(std::move(calls));
  }
  WorkPointer scatter(TensorList& outputs, std::vector<TensorList>& inputs,
                      const c10d::ScatterOptions& options) override {
    Calls calls{.results = outputs};
    AddMessage(calls, Request::Kind::kReceive, Only(outputs), options.rootRank);
    if (options.rootRank == rank_)
      AddMessages(calls, Request::Kind::kSend, OneForEachRank(inputs));
    return Launch(std::move(calls));
  }

  WorkPointer alltoall(TensorList& outputs, TensorList& inputs,
                       const c10d::AllToAllOptions& /*options*/) override {
    Calls calls{.results = outputs};
    AddMessages(calls, Request::Kind::kSend, OneForEachRank({inputs}));
    AddMessages(calls, Request::Kind::kReceive, OneForEachRank({outputs}));
    return Launch(std::move(calls));
  }
  WorkPointer alltoall_base(Tensor& output, Tensor& input,
                            std::vector<int64_t>& output_rows,
                            std::vector<int64_t>& input_rows,
                            const c10d::AllToAllOptions& /*options*/) override {
    const auto split = [this](const Tensor& whole,
                              const std::vector<int64_t>& rows) {
      TORCH_CHECK_VALUE(whole.is_contiguous(), "Tensors must be contiguous");
      c10d::checkSplitSizes(rows, whole, size_);
      return rows.empty() ? whole.detach().tensor_split(size_)
                          : whole.detach().split_with_sizes(rows);
    };
    Calls calls{.results = {output}};
    AddMessages(calls, Request::Kind::kSend, split(input, input_rows));
    AddMessages(calls, Request::Kind::kReceive, split(output, output_rows));
    return Launch(std::move(calls));
  }

  WorkPointer send(TensorList& tensors, int peer, int /*tag*/) override {
    Calls calls{.results = tensors};
    AddMessage(calls, Request::Kind::kSend, Only(tensors), peer);
    return Launch(std::move(calls), peer);
  }
  WorkPointer recv(TensorList& tensors, int peer, int /*tag*/) override {
    Calls calls{.results = tensors};
    AddMessage(calls, Request::Kind::kReceive, Only(tensors), peer);
    return Launch(std::move(calls), peer);
  }

  WorkPointer barrier(const c10d::BarrierOptions& options) override {
    const int64_t index =
        !options.device_ids.empty() ? options.device_ids[0]
        : getBoundDeviceId()
            ? getBoundDeviceId()->index()
            : last_device_.value_or(rank_ % std::max(CountDevices(type_), 1));
    const Tensor token = at::zeros(
        {1}, c10::Device(type_, static_cast<c10::DeviceIndex>(index)));
    Calls calls{.blocks_host = true};
    Add(calls, Request::Kind::kAllReduce, token, token);
    return Launch(std::move(calls));
  }

  void startCoalescing() override { coalesced_.emplace(); }
  WorkPointer endCoalescing() override {
    Calls calls = std::exchange(coalesced_, std::nullopt).value();
    return calls.tensors.empty() ? nullptr : Launch(std::move(calls));
  }

  void shutdown() override {
    for (auto& [key, stream] : TakeStreams()) stream->Destroy();
  }
  void abort() override { TakeStreams(); }

 private:
  // A device, and the other rank of a pair or else -1.
  using Streams =
      std::map<std::pair<int, int>, std::shared_ptr<CollectiveStream>>;

  TensorList OneForEachRank(const std::vector<TensorList>& lists) const {
    TORCH_CHECK_VALUE(lists.size() == 1 && std::ssize(lists[0]) == size_,
                      "expected one list with a tensor for each of ", size_,
                      " ranks");
    return lists[0];
  }

  static void CheckAlike(const Tensor& one, const Tensor& other) {
    TORCH_CHECK_VALUE(
        one.numel() == other.numel() && one.dtype() == other.dtype(),
        "this rank's tensor in the list must have the size and the type of its "
        "other tensor");
  }

  // Booleans are summed as bytes would be maximised, so that they stay 0 or 1.
  collectives::Reduction ReductionOf(const c10d::ReduceOp& op,
                                     const Tensor& tensor) const {
    const bool is_boolean = tensor.scalar_type() == c10::kBool;
    switch (op) {
      case c10d::ReduceOp::SUM:
      case c10d::ReduceOp::PREMUL_SUM:
        return is_boolean ? collectives::kMax : collectives::kSum;
      case c10d::ReduceOp::AVG:
        TORCH_CHECK_TYPE(!is_boolean,
                         "Cannot use ReduceOp.AVG with boolean inputs");
        return collectives::kAverage;
      case c10d::ReduceOp::PRODUCT:
        return collectives::kProduct;
      case c10d::ReduceOp::MIN:
        return collectives::kMin;
      case c10d::ReduceOp::MAX:
        return collectives::kMax;
      default:
        C10_THROW_ERROR(ValueError,
                        absl::StrCat("Cannot use ReduceOp.",
                                     op == c10d::ReduceOp::BAND  ? "BAND"
                                     : op == c10d::ReduceOp::BOR ? "BOR"
                                                                 : "BXOR",
                                     " with ", absl::AsciiStrToUpper(name_)));
    }
  }

  void Add(Calls& calls, Request::Kind kind, const Tensor& input,
           const Tensor& target, const c10d::ReduceOp& op = c10d::ReduceOp::SUM,
           int64_t peer = 0) const {
    // In the order of Request::Kind.
    constexpr std::string_view kNames[] = {
        "all_reduce", "reduce_scatter", "all_gather", "all_to_all", "reduce",
        "gather",     "scatter",        "broadcast",  "send",       "recv"};
    TORCH_CHECK_VALUE(peer >= 0 && peer < size_, "invalid root rank: ", peer);
    const Tensor source = Premultiplied(input, op);
    for (const Tensor& tensor : {source, target}) {
      TORCH_CHECK_VALUE(tensor.device().type() == type_ && !tensor.is_sparse(),
                        "Tensors must be dense and on ", type_);
      TORCH_CHECK_VALUE(tensor.is_non_overlapping_and_dense(),
                        "Tensors must be contiguous");
      calls.tensors.push_back(tensor);
    }
    Request request{.name = kNames[static_cast<int>(kind)],
                    .kind = kind,
                    .source = source.const_data_ptr(),
                    .target = kind == Request::Kind::kSend
                                  ? nullptr
                                  : target.mutable_data_ptr(),
                    .reduction = ReductionOf(op, source),
                    .peer = static_cast<int>(peer)};
    SetElements(request, source, std::min(source.numel(), target.numel()));
    calls.requests.push_back(request);
  }
  void AddMessage(Calls& calls, Request::Kind kind, const Tensor& tensor,
                  int64_t peer) const {
    Add(calls, kind, tensor, tensor, c10d::ReduceOp::SUM, peer);
  }
  void AddMessages(Calls& calls, Request::Kind kind,
                   const TensorList& tensors) const {
    for (int peer = 0; peer < size_; ++peer)
      AddMessage(calls, kind, tensors[peer], peer);
  }

  // A lone send or receive has a communicator of its two ranks, so that the
  // others need not take part.
  WorkPointer Launch(Calls calls, int peer = -1) {
    if (coalesced_) {
      const auto append = [](auto& all, const auto& more) {
        all.insert(all.end(), more.begin(), more.end());
      };
      append(coalesced_->requests, calls.requests);
      append(coalesced_->tensors, calls.tensors);
      append(coalesced_->results, calls.results);
      append(coalesced_->copies, calls.copies);
      return nullptr;
    }
    TORCH_CHECK_VALUE(!calls.tensors.empty(), "Tensor list must be nonempty");
    TORCH_CHECK_VALUE(peer != rank_, "a rank's send to itself must be batched");
    const c10::Device device = calls.tensors[0].device();
    for (const Tensor& tensor : calls.tensors)
      TORCH_CHECK_VALUE(tensor.device() == device,
                        "Expecting all tensors on the same device");
    if (peer >= 0) calls.requests[0].peer = peer > rank_ ? 1 : 0;
    last_device_ = device.index();
    ++launches_;
    return StreamFor(device, peer)->Launch(std::move(calls));
  }

  // Another thread may abort the group meanwhile.
  std::shared_ptr<CollectiveStream> StreamFor(c10::Device device, int peer) {
    const Streams::key_type key(device.index(), peer);
    if (const auto streams = streams_.Lock(); streams->contains(key))
      return streams->at(key);
    const auto [low, high] = std::minmax(rank_, peer);
    c10d::PrefixStore store(
        absl::StrCat(peer < 0 ? "all" : absl::StrCat(low, ":", high), "/",
                     (*joins_.Lock())[peer]++),
        store_);
    const auto stream = std::make_shared<CollectiveStream>(
        device, store, peer < 0 ? rank_ : static_cast<int>(rank_ > peer),
        peer < 0 ? size_ : 2);
    return (*streams_.Lock())[key] = stream;
  }

  Streams TakeStreams() { return std::exchange(*streams_.Lock(), {}); }

  const std::string name_;
  const c10::DeviceType type_;
  const c10::intrusive_ptr<c10d::Store> store_;
  accel::internal::Guarded<Streams> streams_;
  // How many communicators it has made, by the other rank of a pair.
  accel::internal::Guarded<std::map<int, int>> joins_;
  std::optional<Calls> coalesced_;
  std::optional<int> last_device_;
  uint64_t launches_ = 0;
};

// Python can hand over a process group, but neither a store nor a back end.
void AddBackend(const c10::intrusive_ptr<c10d::ProcessGroup>& group,
                const std::string& name) {
  const c10::DeviceType type =
      accel::internal::TorchType(ActiveMachine()->drivers()[0]->profile().type);
  group->setBackend(type, c10d::ProcessGroup::CUSTOM,
                    c10::make_intrusive<VendorBackend>(*group, name, type));
}

}  // namespace

void RegisterProcessGroups() {
  if (HasDriver(c10::kXPU)) RegisterXpuCollectives();
  static auto* const library = new torch::Library(
      torch::Library::FRAGMENT, "accel", std::nullopt, __FILE__, __LINE__);
  library->def("add_backend", AddBackend);
}

}  // namespace accel::sim::internal
