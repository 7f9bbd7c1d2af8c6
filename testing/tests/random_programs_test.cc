// Random stream programs, judged by the simulator and by a model that shares
// nothing with it: sets of earlier operations and of elements, compared pair by
// pair.
#include <bitset>
#include <random>
#include <set>

#include "ATen/core/Tensor.h"
#include "ATen/ops/empty.h"
#include "ATen/ops/zeros.h"

#include "accel/examples/hazards/streams.h"
#include "accel/testing/sim.h"

namespace {

using accel::sim::HazardKind;

constexpr int kStreams = 3;
constexpr int kElements = 16;
constexpr int kSteps = 40;
// The actor that is not a stream.
constexpr int kHost = kStreams;

using Operations = std::bitset<4 * kSteps>;

struct Slice {
  int start;
  int count;
  int step;

  at::Tensor Of(const at::Tensor& whole) const {
    return whole.slice(0, start, start + count * step, step);
  }
};

class Reference {
 public:
  // Memory is named by address; `owner` tells its allocations apart.
  void Touch(int actor, const at::Tensor& whole, int owner, Slice slice,
             bool writes) {
    Use use{actor, owner, writes};
    for (int i = 0; i < slice.count; ++i)
      use.elements.insert(whole.const_data_ptr<float>() + slice.start +
                          i * slice.step);
    before_[actor] |= before_[kHost];
    for (size_t i = 0; i < uses_.size(); ++i) {
      const Use& earlier = uses_[i];
      const bool shares =
          std::ranges::any_of(use.elements, [&](const float* element) {
            return earlier.elements.contains(element);
          });
      if (before_[actor][i] || !shares || !(writes || earlier.writes)) continue;
      hazards.insert(
          actor == kHost
              ? (writes ? HazardKind::kHostWrite : HazardKind::kHostRead)
              : (earlier.owner == owner ? HazardKind::kStreamRace
                                        : HazardKind::kBlockReuse));
    }
    before_[actor].set(uses_.size());
    uses_.push_back(std::move(use));
  }

  Operations Record(int stream) const {
    return before_[stream] | before_[kHost];
  }
  void Wait(int actor, const Operations& event) { before_[actor] |= event; }

  std::set<HazardKind> hazards;

 private:
  struct Use {
    int actor;
    int owner;
    bool writes;
    std::set<const float*> elements;
  };

  std::vector<Use> uses_;
  std::array<Operations, kStreams + 1> before_;
};

class Program {
 public:
  Program(int seed, c10::Device device) : random_(seed), device_(device) {
    while (streams_.size() < kStreams)
      streams_.push_back(gallery::NewStream(device));
    while (events_.size() < 2) events_.emplace_back(device.type());
    for (int i = 0; i < 2; ++i) Reallocate(i, /*stream=*/0);
  }

  void Step() {
    const int stream = Pick(kStreams);
    const int tensor = Pick(2);
    const int event = Pick(2);
    const int count = 1 + Pick(4);
    const Slice slice{Pick(8), count, 1 + Pick(2)};
    const Slice host_slice{Pick(kElements - count), count, 1};
    const c10::StreamGuard guard(streams_[stream]);
    const at::Tensor part = slice.Of(tensors_[tensor]);
    const auto touch = [&](bool writes) {
      model.Touch(stream, tensors_[tensor], owners_[tensor], slice, writes);
    };
    switch (const int kind = Pick(16)) {
      case 0:
      case 1:
        part.zero_();
        return touch(true);
      case 2:
        part.cpu();
        touch(false);
        return model.Wait(kHost, model.Record(stream));
      case 3:
      case 4:
        kind == 3 ? part.copy_(host_slice.Of(pinned_), true)
                  : host_slice.Of(pinned_).copy_(part, true);
        touch(kind == 3);
        return model.Touch(stream, pinned_, 0, host_slice, kind == 4);
      case 5:
        host_slice.Of(pinned_).zero_();
        return model.Touch(kHost, pinned_, 0, host_slice, true);
      case 6:
        host_slice.Of(pinned_).clone();
        return model.Touch(kHost, pinned_, 0, host_slice, false);
      case 7:
      case 8:
      case 9:
        events_[event].record(streams_[stream]);
        recorded_[event] = model.Record(stream);
        return;
      case 10:
      case 11:
      case 12:
        events_[event].block(streams_[stream]);
        return model.Wait(stream, recorded_[event]);
      case 13:
        if (events_[event].query()) model.Wait(kHost, recorded_[event]);
        return;
      case 14:
        streams_[stream].synchronize();
        return model.Wait(kHost, model.Record(stream));
      default:
        return Reallocate(tensor, Pick(2));
    }
  }

  Reference model;

 private:
  int Pick(int count) { return static_cast<int>(random_() % count); }

  void Reallocate(int tensor, int stream) {
    tensors_[tensor].reset();
    tensors_[tensor] = gallery::On(
        streams_[stream], [&] { return at::empty({kElements}, device_); });
    owners_[tensor] = ++allocations_;
  }

  std::mt19937 random_;
  const c10::Device device_;
  std::vector<c10::Stream> streams_;
  std::vector<c10::Event> events_;
  std::array<Operations, 2> recorded_;
  std::array<at::Tensor, 2> tensors_;
  std::array<int, 2> owners_{};
  int allocations_ = 0;
  const at::Tensor pinned_ = at::zeros({kElements}).pin_memory();
};

TEST(RandomPrograms, GetTheReferenceModelsVerdictAtEveryStep) {
  std::map<HazardKind, int> racy;
  int clean = 0;
  for (int seed = 0; seed < 1000; ++seed) {
    accel::sim::ScopedMachine machine("cuda=1");
    Program program(seed, machine.torch_device());
    for (int step = 0; step < kSteps && program.model.hazards.empty(); ++step) {
      program.Step();
      const auto found = machine.TakeHazards();
      ASSERT_EQ(found.empty(), program.model.hazards.empty())
          << "seed " << seed << ", step " << step;
      for (const auto& hazard : found) {
        ASSERT_TRUE(program.model.hazards.contains(hazard.kind))
            << "seed " << seed << "\n"
            << hazard;
        ++racy[hazard.kind];
      }
    }
    clean += program.model.hazards.empty() ? 1 : 0;
  }
  EXPECT_GT(clean, 10);
  EXPECT_EQ(racy.size(), 4);
}

}  // namespace
