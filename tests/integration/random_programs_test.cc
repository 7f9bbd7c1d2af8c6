// Random stream programs, judged by the simulator and by a model that shares
// nothing with it: sets of earlier operations and of elements, compared pair by
// pair. They use two devices, several threads, pinned memory, queries and
// record_stream. tests/python/simulated has the same for the CUDA torch.
#include <algorithm>
#include <array>
#include <bitset>
#include <cstdlib>
#include <map>
#include <random>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include "ATen/core/Tensor.h"
#include "ATen/ops/empty.h"
#include "ATen/ops/zeros.h"

#include "accel/examples/hazards/streams.h"
#include "accel/testing/sim.h"

namespace {

using accel::sim::HazardKind;

constexpr int kDevices = 2;
// The first of each device's is its default stream.
constexpr int kStreamsEach = 3;
constexpr int kStreams = kDevices * kStreamsEach;
constexpr int kElements = 16;
constexpr int kSteps = 60;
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

struct Buffer {
  at::Tensor tensor;
  // It tells apart the allocations that had the same address.
  int owner = 0;
  int home_stream = 0;
  std::set<int> recorded_streams;
};

class Reference {
 public:
  void Touch(int actor, const Buffer& buffer, Slice slice, bool writes) {
    Use use{actor, buffer.owner, writes, buffer.tensor.const_data_ptr()};
    for (int i = 0; i < slice.count; ++i)
      use.elements.set(slice.start + i * slice.step);
    before_[actor] |= before_[kHost];
    for (size_t i = 0; i < uses_.size(); ++i) {
      const Use& earlier = uses_[i];
      const bool shares = earlier.address == use.address &&
                          (earlier.elements & use.elements).any();
      if (before_[actor][i] || !shares || !(writes || earlier.writes)) continue;
      if (awaited_by_allocator_[i]) {
        ++races_prevented_by_record_stream;
      } else if (actor == kHost) {
        hazards.insert(writes ? HazardKind::kHostWrite : HazardKind::kHostRead);
      } else {
        hazards.insert(earlier.owner == buffer.owner ? HazardKind::kStreamRace
                                                     : HazardKind::kBlockReuse);
      }
    }
    before_[actor].set(uses_.size());
    uses_.push_back(use);
  }

  Operations Record(int stream) const {
    return before_[stream] | before_[kHost];
  }
  void Wait(int actor, const Operations& event) { before_[actor] |= event; }

  // The allocator hands the memory out again only once the recorded streams
  // have done the work that they have now. It ignores a record of the home
  // stream.
  void Free(const Buffer& buffer) {
    for (const int stream : buffer.recorded_streams) {
      for (size_t i = 0; stream != buffer.home_stream && i < uses_.size();
           ++i) {
        if (Record(stream)[i] &&
            uses_[i].address == buffer.tensor.const_data_ptr())
          awaited_by_allocator_.set(i);
      }
    }
  }

  std::set<HazardKind> hazards;
  int races_prevented_by_record_stream = 0;

 private:
  struct Use {
    int actor;
    int owner;
    bool writes;
    const void* address;
    std::bitset<kElements> elements;
  };

  std::vector<Use> uses_;
  std::array<Operations, kStreams + 1> before_;
  Operations awaited_by_allocator_;
};

class Program {
 public:
  explicit Program(int seed) : random_(seed) {
    for (int device = 0; device < kDevices; ++device) {
      streams_.push_back(gallery::CurrentStream(DeviceAt(device)));
      for (int i = 1; i < kStreamsEach; ++i)
        streams_.push_back(gallery::NewStream(DeviceAt(device)));
      for (int i = 0; i < 2; ++i) events_.emplace_back(c10::kCUDA);
      for (Buffer& buffer : buffers_[device])
        Reallocate(buffer, device * kStreamsEach);
    }
  }

  // Some steps run on a thread of their own. Joining it orders no device work.
  void Step() {
    Pick(4) == 0 ? std::thread([this] { Act(); }).join() : Act();
  }

  Reference model;

 private:
  static c10::Device DeviceAt(int index) {
    return {c10::kCUDA, static_cast<c10::DeviceIndex>(index)};
  }

  int Pick(int count) { return static_cast<int>(random_() % count); }
  int PickStream(int device) {
    return device * kStreamsEach + Pick(kStreamsEach);
  }

  void Act() {
    // Most steps are on one device, so that they meet often.
    const int device = Pick(4) == 0 ? 1 : 0;
    const int stream = PickStream(device);
    Buffer& buffer = buffers_[device][Pick(2)];
    const int count = 1 + Pick(4);
    const Slice slice{Pick(8), count, 1 + Pick(2)};
    const Slice other_slice{Pick(kElements - count), count, 1};
    const c10::StreamGuard guard(streams_[stream]);
    // No view may outlive the statement, or it would keep a freed buffer alive.
    const auto part = [&] { return slice.Of(buffer.tensor); };
    const auto pinned = [&] { return other_slice.Of(pinned_.tensor); };
    switch (const int kind = Pick(20)) {
      case 0:
      case 1:
        part().zero_();
        return model.Touch(stream, buffer, slice, true);
      case 2:
        part().cpu();
        model.Touch(stream, buffer, slice, false);
        return model.Wait(kHost, model.Record(stream));
      case 3:
      case 4:
        kind == 3 ? part().copy_(pinned(), true) : pinned().copy_(part(), true);
        model.Touch(stream, buffer, slice, kind == 3);
        return model.Touch(stream, pinned_, other_slice, kind == 4);
      case 5:
        pinned().zero_();
        return model.Touch(kHost, pinned_, other_slice, true);
      case 6:
        pinned().clone();
        return model.Touch(kHost, pinned_, other_slice, false);
      case 7:
        return CopyToPeer(stream, buffer, slice, other_slice);
      case 8:
        buffer.tensor.record_stream(streams_[stream]);
        buffer.recorded_streams.insert(stream);
        return;
      case 9:
      case 10:
        return Reallocate(buffer, device * kStreamsEach + Pick(2));
      case 11:
        return HandOver(stream, buffer, slice);
      default:
        return Order(device, stream);
    }
  }

  void Order(int device, int stream) {
    // An event is recorded on its own device, but anyone may wait for it.
    const int own_event = 2 * device + Pick(2);
    const int any_event = Pick(2) == 0 ? own_event : Pick(2 * kDevices);
    switch (Pick(10)) {
      case 0:
      case 1:
      case 2:
        events_[own_event].record(streams_[stream]);
        recorded_[own_event] = model.Record(stream);
        return;
      case 3:
      case 4:
      case 5:
        events_[any_event].block(streams_[stream]);
        return model.Wait(stream, recorded_[any_event]);
      case 6:
        for (int polls = Pick(12); polls >= 0; --polls) {
          if (events_[any_event].query())
            model.Wait(kHost, recorded_[any_event]);
        }
        return;
      case 7:
        events_[any_event].synchronize();
        return model.Wait(kHost, recorded_[any_event]);
      case 8:
        streams_[stream].synchronize();
        return model.Wait(kHost, model.Record(stream));
      default:
        c10::impl::VirtualGuardImpl(c10::kCUDA)
            .synchronizeDevice(DeviceAt(device).index());
        for (int i = 0; i < kStreamsEach; ++i)
          model.Wait(kHost, model.Record(device * kStreamsEach + i));
    }
  }

  // It orders the current streams of both devices, and no others.
  void CopyToPeer(int stream, const Buffer& source, Slice from, Slice to) {
    const int peer = 1 - stream / kStreamsEach;
    const int peer_stream = PickStream(peer);
    const Buffer& target = buffers_[peer][Pick(2)];
    gallery::On(streams_[peer_stream], [&] {
      to.Of(target.tensor).copy_(from.Of(source.tensor), true);
    });
    model.Wait(stream, model.Record(peer_stream));
    model.Touch(stream, source, from, false);
    model.Touch(stream, target, to, true);
    model.Wait(peer_stream, model.Record(stream));
  }

  // The case that record_stream exists for, which chance would seldom produce:
  // a stream uses a buffer, and the buffer's home stream then gets the memory
  // again.
  void HandOver(int stream, Buffer& buffer, Slice slice) {
    const int home = buffer.home_stream;
    gallery::Wait(streams_[stream], streams_[home]);
    model.Wait(stream, model.Record(home));
    slice.Of(buffer.tensor).zero_();
    model.Touch(stream, buffer, slice, true);
    if (!model.hazards.empty()) return;
    const int recorded =
        Pick(4) == 0 ? PickStream(stream / kStreamsEach) : stream;
    buffer.tensor.record_stream(streams_[recorded]);
    buffer.recorded_streams.insert(recorded);
    Reallocate(buffer, home);
    gallery::On(streams_[home], [&] { slice.Of(buffer.tensor).zero_(); });
    model.Touch(home, buffer, slice, true);
  }

  void Reallocate(Buffer& buffer, int stream) {
    model.Free(buffer);
    buffer = {};
    buffer = {
        gallery::On(
            streams_[stream],
            [&] { return at::empty({kElements}, streams_[stream].device()); }),
        ++allocations_, stream};
  }

  std::mt19937 random_;
  std::vector<c10::Stream> streams_;
  std::vector<c10::Event> events_;
  std::array<Operations, 2 * kDevices> recorded_;
  std::array<std::array<Buffer, 2>, kDevices> buffers_;
  int allocations_ = 0;
  const Buffer pinned_{at::zeros({kElements}).pin_memory()};
};

TEST(RandomPrograms, GetTheReferenceModelsVerdictAtEveryStep) {
  std::map<HazardKind, int> racy;
  int clean = 0;
  int prevented = 0;
  const char* const wanted = std::getenv("RANDOM_PROGRAMS");
  const int seeds = wanted != nullptr ? std::stoi(wanted) : 500;
  for (int seed = 0; seed < seeds; ++seed) {
    accel::sim::MachineOptions options;
    if (seed % 2 == 0) options.costs.per_operator = absl::ZeroDuration();
    accel::sim::ScopedMachine machine("cuda=2", options);
    Program program(seed);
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
    prevented += program.model.races_prevented_by_record_stream;
  }
  EXPECT_GT(clean, 5);
  EXPECT_GT(prevented, 50);
  EXPECT_EQ(racy.size(), 4);
}

}  // namespace
