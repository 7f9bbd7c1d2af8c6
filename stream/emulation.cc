#include "accel/stream/emulation.h"

#include <atomic>
#include <chrono>
#include <map>
#include <thread>
#include <utility>

#include "accel/base/status_macros.h"
#include "accel/base/thread_local.h"

namespace accel {
namespace {

absl::Duration SteadyNow() {
  return absl::FromChrono(std::chrono::steady_clock::now().time_since_epoch());
}

// One thread's current streams, by back end and device.
struct CurrentStreams : std::map<std::pair<uint64_t, int>, StreamId> {};

class EmulatedEvent final : public BackendEvent {
 public:
  // `clock` is null for an untimed event.
  EmulatedEvent(std::shared_ptr<SingleQueue> queue, int index,
                MonotonicClock clock)
      : queue_(std::move(queue)), index_(index), clock_(std::move(clock)) {}

  absl::Status Record(StreamId /*stream*/) override {
    if (clock_ != nullptr) {
      if (queue_ != nullptr) ACCEL_RETURN_IF_ERROR(queue_->Drain(index_));
      time_ = clock_();
    } else if (queue_ != nullptr) {
      ACCEL_ASSIGN_OR_RETURN(fence_, queue_->Mark(index_));
    }
    return absl::OkStatus();
  }

  absl::StatusOr<bool> Query() const override {
    return fence_ == nullptr ? true : fence_->Query();
  }

  // Waiting on an MPS event itself can hang, so this waits for the whole queue.
  absl::Status Synchronize() const override {
    ACCEL_ASSIGN_OR_RETURN(const bool done, Query());
    return done ? absl::OkStatus() : queue_->Drain(index_);
  }

  absl::StatusOr<absl::Duration> ElapsedSince(
      const BackendEvent& start) const override {
    return time_ - static_cast<const EmulatedEvent&>(start).time_;
  }

  int index() const { return index_; }

 private:
  const std::shared_ptr<SingleQueue> queue_;
  const int index_;
  const MonotonicClock clock_;
  std::unique_ptr<Fence> fence_;
  absl::Duration time_;
};

class EmulatedStreams final : public StreamBackend {
 public:
  EmulatedStreams(std::shared_ptr<SingleQueue> queue, MonotonicClock clock)
      : queue_(std::move(queue)), clock_(std::move(clock)) {}

  absl::StatusOr<StreamId> NewStream(int /*index*/, int /*priority*/) override {
    return ++last_stream_;
  }
  absl::StatusOr<StreamId> DefaultStream(int /*index*/) override { return 0; }
  absl::StatusOr<StreamId> CurrentStream(int index) override {
    return Current(index);
  }
  absl::StatusOr<StreamId> ExchangeStream(int index, StreamId stream) override {
    return std::exchange(Current(index), stream);
  }

  // Only a new fence covers all the work so far, and even an idle queue takes a
  // moment to pass one.
  absl::StatusOr<bool> Query(int index, StreamId /*stream*/) override {
    if (queue_ == nullptr) return true;
    ACCEL_ASSIGN_OR_RETURN(const std::unique_ptr<Fence> fence,
                           queue_->Mark(index));
    for (auto pause = std::chrono::microseconds(32);; pause *= 2) {
      absl::StatusOr<bool> done = fence->Query();
      if (done.value_or(true) || pause > std::chrono::microseconds(1024))
        return done;
      std::this_thread::sleep_for(pause);
    }
  }

  absl::Status Synchronize(int index, StreamId /*stream*/) override {
    return queue_ == nullptr ? absl::OkStatus() : queue_->Drain(index);
  }

  absl::StatusOr<std::unique_ptr<BackendEvent>> NewEvent(
      int index, Timing timing) override {
    return std::make_unique<EmulatedEvent>(
        queue_, index, timing == Timing::kOn ? clock_ : nullptr);
  }

  // One queue orders its own work. Another device's can be waited for only by
  // the host.
  absl::Status Wait(int index, StreamId /*stream*/,
                    const BackendEvent& event) override {
    return static_cast<const EmulatedEvent&>(event).index() == index
               ? absl::OkStatus()
               : event.Synchronize();
  }

  // Whatever reuses the memory is behind its last use on the queue.
  absl::Status RecordUse(int /*index*/, StreamId /*stream*/,
                         DeviceMemory /*memory*/) override {
    return absl::OkStatus();
  }

 private:
  StreamId& Current(int index) const {
    return internal::ThreadLocal<CurrentStreams>()[{serial_, index}];
  }

  // Unlike its address, never that of an earlier back end.
  static inline std::atomic<uint64_t> last_serial = 0;
  const uint64_t serial_ = ++last_serial;
  const std::shared_ptr<SingleQueue> queue_;
  const MonotonicClock clock_;
  std::atomic<StreamId> last_stream_ = 0;
};

}  // namespace

std::unique_ptr<StreamBackend> EmulateStreams(
    std::shared_ptr<SingleQueue> queue, MonotonicClock clock) {
  return std::make_unique<EmulatedStreams>(
      std::move(queue), clock != nullptr ? std::move(clock) : SteadyNow);
}

}  // namespace accel
