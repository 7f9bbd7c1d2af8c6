#include "accel/stream/emulation.h"

#include "accel/stream/internal/stream_access.h"
#include "accel/stream/stream.h"
#include "accel/testing/internal/status_matchers.h"
#include "accel/testing/mocks.h"

namespace accel {
namespace {

using internal::StreamAccess;

// Its work takes 5 ms, and gets done only when it is drained.
struct LazyQueue : SingleQueue {
  struct Position : Fence {
    explicit Position(const LazyQueue& queue)
        : queue(queue), behind(queue.queued) {}
    absl::StatusOr<bool> Query() const override { return queue.done >= behind; }
    absl::Status Synchronize() const override {
      return absl::InternalError("this would hang");
    }
    const LazyQueue& queue;
    int behind;
  };

  absl::Status Drain(int /*index*/) override {
    done = queued;
    return absl::OkStatus();
  }
  absl::StatusOr<std::unique_ptr<Fence>> Mark(int /*index*/) override {
    return std::make_unique<Position>(*this);
  }

  int queued = 0;
  int done = 0;
};

class Emulation : public ::testing::Test {
 protected:
  const std::shared_ptr<LazyQueue> queue_ = std::make_shared<LazyQueue>();
  const MockBackend mock_{DeviceType::kMps, 2};
  const Backend backend_{mock_.device, mock_.memory,
                         EmulateStreams(queue_, [this] {
                           return absl::Milliseconds(5) * queue_->done;
                         })};
  const Stream stream_ =
      StreamAccess::Make(backend_, 0, backend_.stream->NewStream(0, 0).value());
};

TEST_F(Emulation, QueryReflectsPendingWorkAndSynchronizeDrains) {
  EXPECT_THAT(stream_.Query(), IsOkAndHolds(true));
  ++queue_->queued;
  EXPECT_THAT(stream_.Query(), IsOkAndHolds(false));
  EXPECT_OK(stream_.Synchronize());
  EXPECT_THAT(stream_.Query(), IsOkAndHolds(true));
}

TEST_F(Emulation, AnEventCoversEarlierWorkAndWaitingOnItDoesNotBlockTheHost) {
  ++queue_->queued;
  const Event event = stream_.Record().value();
  EXPECT_OK(StreamAccess::Make(backend_, 0, 0).Wait(event));
  EXPECT_THAT(event.Query(), IsOkAndHolds(false));
  EXPECT_OK(event.Synchronize());
  ++queue_->queued;
  EXPECT_THAT(event.Query(), IsOkAndHolds(true));
}

TEST_F(Emulation, ElapsedTimeIsThatOfTheWorkBetween) {
  ++queue_->queued;
  const Event start = stream_.Record(Timing::kOn).value();
  queue_->queued += 3;
  EXPECT_THAT(stream_.Record(Timing::kOn)->ElapsedSince(start),
              IsOkAndHolds(absl::Milliseconds(15)));
}

TEST_F(Emulation, MisuseIsAStatus) {
  Event timed = stream_.Record(Timing::kOn).value();
  const Stream other_device = StreamAccess::Make(backend_, 1, 0);
  const Backend other_backend = MockBackend(DeviceType::kCuda).backend();
  EXPECT_THAT(stream_.Record()->ElapsedSince(timed), FailsWith("Timing::kOn"));
  EXPECT_THAT(Event(Timing::kOn).ElapsedSince(timed), FailsWith("record both"));
  EXPECT_THAT(other_device.Record(Timing::kOn)->ElapsedSince(timed),
              FailsWith("one device"));
  EXPECT_THAT(timed.Record(other_device),
              FailsWith("cannot be recorded on a stream of mps:1"));
  EXPECT_THAT(StreamAccess::Make(other_backend, 0, 0).Wait(timed),
              FailsWith("another back end's"));
  EXPECT_THAT(StreamAccess::Make(other_backend, 0, 0).Wait(stream_),
              FailsWith("another back end's"));
  EXPECT_THAT(Event().Query(), IsOkAndHolds(true));
}

}  // namespace
}  // namespace accel
