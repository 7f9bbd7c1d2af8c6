#include "accel/sim/ptx/accesses.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <iterator>
#include <optional>

#include "absl/strings/str_format.h"

#include "accel/sim/ptx/lanewise.h"

namespace accel::sim::internal::ptx {
namespace {

constexpr auto kUnsetBytes = [] {
  std::array<char, 32> bytes{};
  bytes.fill('\xFF');
  return bytes;
}();

// With a constant size, memcmp and memcpy need no call.
template <typename Use>
auto WithConstant(size_t size, Use use) {
  return size == 4    ? use(4)
         : size == 16 ? use(16)
         : size == 2  ? use(2)
                      : use(size);
}

bool Differ(const char* some, const char* others, size_t size) {
  return WithConstant(size, [&](size_t bytes) {
    return std::memcmp(some, others, bytes) != 0;
  });
}

void CopyValue(char* to, const char* from, size_t size) {
  WithConstant(size, [&](size_t bytes) { std::memcpy(to, from, bytes); });
}

class CheckedAccess {
 public:
  CheckedAccess(Warp& warp, const Step& step, int lane, Address address,
                int size, bool writes)
      : warp_(warp),
        step_(step),
        space_(address.space),
        address_(address.offset),
        lane_(lane),
        size_(size),
        writes_(writes) {
    if (space_ == Space::kGeneric) {
      const uint64_t window = address_ >> 56;
      const bool is_global = window <= static_cast<int>(Space::kGlobal) ||
                             window > static_cast<int>(Space::kParameter);
      space_ = is_global ? Space::kGlobal : static_cast<Space>(window);
      address_ -= WindowOf(space_);
    }
    if ((address_ & (size - 1)) != 0) [[unlikely]]
      FailAsMisaligned();
  }

  const char* Read() {
    const char* const bytes = Locate();
    if (bytes == nullptr) return kUnsetBytes.data();
    if (shadow_ == nullptr) return bytes;
    const Stamp now = Now();
    for (Cell& cell : shadow_->CellsOf(address_, size_)) {
      if (!cell.writer.changed_nothing) Check(cell.writer, /*wrote=*/true);
      const bool is_later = IsOrderedAfter(cell.reader);
      if (!is_later && !IsReplicaOf(cell.reader)) {
        cell.other_reader = now;
      } else if (is_later || now.thread < cell.reader.thread) {
        // A warp that stores nothing may have run ahead of the one that does.
        cell.reader = now;
      }
    }
    return bytes;
  }

  void Write(const char* value) {
    char* const bytes = Locate();
    if (bytes == nullptr) return;
    if (shadow_ != nullptr) {
      const std::span<Cell> cells = shadow_->CellsOf(address_, size_);
      const size_t part = size_ / cells.size();
      for (size_t i = 0; i < cells.size(); ++i)
        NoteWrite(cells[i], Differ(bytes + i * part, value + i * part, part));
    }
    CopyValue(bytes, value, size_);
  }

  // Checks the accesses of `lanes` lanes from this one on, which are `stride`
  // bytes apart in one page. Returns this lane's bytes, or null if each lane
  // needs its own check.
  char* TrySweep(int lanes, int stride, const char* stored) {
    const Pattern pattern{address_, static_cast<uint8_t>(size_),
                          static_cast<uint8_t>(lanes),
                          static_cast<uint16_t>(stride)};
    if (space_ != Space::kGlobal || !FindBuffer(pattern.extent()))
      return nullptr;
    char* const bytes = buffer_->bytes + (address_ - buffer_->begin);
    if (writes_ || buffer_->may_be_written) {
      if (stride == 0) return nullptr;
      Sweep sweep{.pattern = pattern, .stamp = Now(), .writes = writes_};
      for (ptrdiff_t i = 0; writes_ && i < lanes; ++i)
        sweep.unchanged |=
            uint32_t{!Differ(bytes + i * stride, stored + i * size_, size_)}
            << i;
      if (!buffer_->shadow.TryToKeep(sweep)) return nullptr;
      if (writes_)
        warp_.launch.changes += lanes - std::popcount(sweep.unchanged);
    }
    Mark(pattern);
    return bytes;
  }

 private:
  // Null if it is out of bounds. It sets shadow_ if the access can race.
  char* Locate() {
    if (space_ == Space::kGlobal) return LocateGlobal();
    const int64_t local_bytes = warp_.launch.kernel.local_bytes;
    const std::span<char> memory =
        space_ == Space::kShared ? std::span(warp_.block.shared)
        : space_ == Space::kLocal
            ? std::span(warp_.local).subspan(lane_ * local_bytes, local_bytes)
            : std::span(warp_.launch.parameters);
    if (!Buffer{0, memory.size()}.Holds(address_, size_)) [[unlikely]] {
      Report(std::nullopt, nullptr);
      return nullptr;
    }
    if (space_ == Space::kShared) shadow_ = &warp_.block.shared_shadow;
    return &memory[address_];
  }

  char* LocateGlobal() {
    // An atomic on 16 bits may be made of a load and an atomic on the whole
    // word around them.
    const bool may_be_rounded =
        size_ == 4 &&
        (step_.is_strong || (step_.is_at_swapped_word && !writes_));
    if (!FindBuffer(may_be_rounded ? 1 : size_)) [[unlikely]] {
      TrackedBuffer* const around = buffer_;
      LeaveBounds();
      // The launch takes that report back, if it was a pointer to the end.
      if (around == nullptr || !around->Holds(address_, size_) ||
          (around->origins_at_end & AllowedOrigins()) == 0)
        return nullptr;
      buffer_ = around;
    }
    Mark({address_, static_cast<uint8_t>(size_)});
    if (writes_ || buffer_->may_be_written) shadow_ = &buffer_->shadow;
    return buffer_->bytes + (address_ - buffer_->begin);
  }

  // The pointers that the address may have come from, or none for any.
  Origins AllowedOrigins() const {
    return (step_.origins & kUnknownOrigin) != 0
               ? 0
               : step_.origins & warp_.launch.pointers;
  }

  // Returns whether that many bytes are in bounds.
  bool FindBuffer(int bytes) {
    buffer_ = warp_.last_buffer;
    if (buffer_ == nullptr || !buffer_->Holds(address_, 1))
      buffer_ = warp_.launch.BufferAround(address_);
    const Origins allowed = AllowedOrigins();
    return buffer_ != nullptr && buffer_->Holds(address_, bytes) &&
           (allowed == 0 || (buffer_->origins & allowed) != 0);
  }

  void Mark(const Pattern& pattern) {
    warp_.last_buffer = buffer_;
    buffer_->used_through |= step_.origins;
    warp_.has_loaded |= !writes_;
    if (buffer_->shadow.Mark(pattern, writes_) &&
        warp_.launch.undo_log != nullptr) [[unlikely]]
      warp_.launch.undo_log->SavePage(*buffer_, address_);
  }

  [[gnu::noinline]] void FailAsMisaligned() {
    if (space_ == Space::kGlobal && !FindBuffer(size_)) LeaveBounds();
    Fail(Error::Kind::kMisalignedAddress, "misaligned");
  }

  [[gnu::noinline]] void LeaveBounds() {
    const Origins allowed = AllowedOrigins();
    for (auto& [end, buffer] : warp_.launch.buffers) {
      if ((buffer.origins & allowed) == 0) continue;
      buffer_ = &buffer;
      if (address_ < buffer.end + size_) break;
    }
    // A driver maps more than an allocation asks for.
    constexpr uint64_t kSlack = 4096;
    const auto after = warp_.launch.buffers.upper_bound(address_);
    const bool is_near_end = after != warp_.launch.buffers.begin() &&
                             address_ - std::prev(after)->first < kSlack;
    const bool is_mapped =
        warp_.launch.memory.IsMapped(address_) || is_near_end;
    // Triton may pass a pointer through shared memory, which hides its origin.
    if (buffer_ == nullptr && is_near_end) buffer_ = &std::prev(after)->second;
    Report(std::nullopt, nullptr);
    if (!is_mapped) Fail(Error::Kind::kIllegalAddress, "illegal");
  }

  // A store that changes nothing cannot change what another thread reads.
  void NoteWrite(Cell& cell, bool changes) {
    if (changes) {
      ++warp_.launch.changes;
      Check(cell.writer, /*wrote=*/true);
      Check(cell.reader, /*wrote=*/false);
      Check(cell.other_reader, /*wrote=*/false);
    } else if (cell.writer &&
               (IsOrderedAfter(cell.writer) || IsOfThisWarp(cell.writer))) {
      return;
    }
    cell.writer = Now();
    cell.writer.changed_nothing = !changes;
  }

  uint32_t Thread() const { return warp_.index * kWarpSize + lane_; }
  uint32_t StepNumber() const {
    return static_cast<uint32_t>(&step_ - warp_.launch.kernel.steps.data());
  }
  const Step& StepOf(const Stamp& stamp) const {
    return warp_.launch.kernel.steps[stamp.step];
  }
  Stamp Now() const {
    return {warp_.block.number, warp_.launch.clock, Thread(), StepNumber(), 0};
  }
  bool IsOfThisWarp(const Stamp& earlier) const {
    return earlier.block == warp_.block.number &&
           static_cast<int>(earlier.thread) / kWarpSize == warp_.index;
  }

  bool IsOrderedAfter(const Stamp& earlier) const {
    const Block& block = warp_.block;
    // A block's start counts as a barrier for the shared memory that it reuses.
    const bool is_near =
        space_ == Space::kShared || earlier.block == block.number;
    if (!earlier ||
        (is_near &&
         (earlier.time < block.synchronized_at || earlier.thread == Thread() ||
          (IsOfThisWarp(earlier) && earlier.time < warp_.synchronized_at))))
      return true;
    if (earlier.time >= (space_ == Space::kShared ? block.acquired_shared_at
                                                  : block.acquired_at))
      return false;
    const auto released = warp_.launch.released_at.find(earlier.block);
    return released != warp_.launch.released_at.end() &&
           earlier.time < released->second + StepOf(earlier).is_strong;
  }

  // Triton has several threads load a scalar, or each element of a small
  // tensor, and only the first of them store it.
  bool IsReplicaOf(const Stamp& reader) const {
    if (space_ != Space::kGlobal || reader.block != warp_.block.number)
      return false;
    if (reader.step == StepNumber()) return true;
    if (step_.address.slot == kNoSlot) return false;
    const uint64_t own = warp_.Get(step_.address, lane_);
    return own == warp_.Get(step_.address, lane_ ^ 1) ||
           own == warp_.block.warp(reader.thread / kWarpSize)
                      .Get(step_.address, reader.thread % kWarpSize);
  }

  void Check(const Stamp& earlier, bool wrote) {
    if (!IsOrderedAfter(earlier) && !IsHarmless(earlier, wrote))
      Report(TouchOf(earlier, wrote), &StepOf(earlier));
  }

  // Whether that warp's own lane of this number stored the same value here. A
  // later lane of it may have stored another.
  bool RepeatsStoreOf(const Stamp& earlier) const {
    if (step_.space != Space::kShared || step_.flow != Step::Flow::kGoesOn ||
        earlier.step != StepNumber())
      return false;
    Warp& other = warp_.block.warp(earlier.thread / kWarpSize);
    const auto is_alike = [&](Value value) {
      return other.Get(value, lane_) == warp_.Get(value, lane_);
    };
    return is_alike(step_.address) &&
           std::ranges::all_of(step_.slots, [&](Slot slot) {
             return is_alike({slot, step_.type.is_wide()});
           });
  }

  bool IsHarmless(const Stamp& earlier, bool wrote) const {
    const Step& other = StepOf(earlier);
    // A loop around a compare-and-swap starts with a plain load.
    if ((other.is_strong && step_.is_strong) ||
        (other.compares_and_swaps && !writes_) ||
        (step_.compares_and_swaps && !wrote))
      return true;
    if (!IsOfThisWarp(earlier)) return RepeatsStoreOf(earlier);
    // A warp's instructions reach global memory in order. After a reduction,
    // Triton has all lanes store sums that may differ in their last bits.
    const bool is_same_instruction =
        &other == &step_ && earlier.time == warp_.launch.clock;
    return is_same_instruction == (space_ == Space::kShared);
  }

  Touch TouchOf(const Stamp& stamp, bool writes) const {
    const Launch& launch = warp_.launch;
    return {StepOf(stamp).line, writes,
            PositionOf(stamp.block, launch.shape.grid),
            PositionOf(stamp.thread, launch.shape.block)};
  }

  [[gnu::noinline]] void Report(const std::optional<Touch>& first,
                                const Step* first_step) const {
    Launch& launch = warp_.launch;
    const int first_line = first_step != nullptr ? first_step->line : 0;
    if (!launch.reported.emplace(std::minmax(first_line, step_.line)).second)
      return;
    launch.outcome.mistakes.push_back(
        {first, TouchOf(Now(), writes_), space_,
         buffer_ != nullptr ? std::optional<Buffer>(*buffer_) : std::nullopt,
         address_, size_});
  }

  [[noreturn, gnu::noinline]] void Fail(Error::Kind kind,
                                        const char* fault) const {
    throw Error(
        kind, step_.line,
        absl::StrFormat("it %s %d bytes at the %s address 0x%x",
                        writes_ ? "writes" : "reads", size_, fault, address_));
  }

  Warp& warp_;
  const Step& step_;
  Space space_;
  uint64_t address_;
  const int lane_;
  const int size_;
  const bool writes_;
  TrackedBuffer* buffer_ = nullptr;
  Shadow* shadow_ = nullptr;
};

// Calls visit(lane, count, stride) for each run of those lanes whose addresses
// are evenly spaced in one page. The first two lanes set the spacing.
template <typename Visit>
void ForEachRun(Warp& warp, const Step& step, LaneMask lanes, int size,
                Visit visit) {
  LaneMask continues = 0;
  uint64_t stride = size;
  if (step.address.is_wide && step.space != Space::kShared) {
    const uint64_t* const bases = warp.Lanes<uint64_t>(step.address.slot);
    const uint64_t first = bases[1] - bases[0];
    if (first < Shadow::kPageBytes && (first & (size - 1)) == 0) stride = first;
    for (int lane = 1; lane < kWarpSize; ++lane) {
      const bool follows = (bases[lane] - bases[lane - 1] == stride) &
                           (((bases[lane] + step.immediate) ^
                             (bases[lane - 1] + step.immediate)) >>
                                Shadow::kPageShift ==
                            0);
      continues |= Warp::kBitOfLane[lane] & -LaneMask{follows};
    }
  }
  continues &= lanes & lanes << 1;
  ForEachLane(lanes & ~continues, [&](int lane) {
    const int count = 1 + std::countr_one(continues >> lane >> 1);
    visit(lane, count, count > 1 ? static_cast<int>(stride) : size);
  });
}

void CopyValues(char* to, size_t to_stride, const char* from,
                size_t from_stride, size_t count, size_t size) {
  if (to_stride == from_stride) return CopyValue(to, from, count * size);
  for (size_t i = 0; i < count; ++i)
    CopyValue(to + i * to_stride, from + i * from_stride, size);
}

}  // namespace

ACCEL_ON_VECTORS void LoadLanes(Warp& warp, const Step& step, LaneMask lanes,
                                int size, char* values) {
  const auto access = [&](int lane) {
    return CheckedAccess(warp, step, lane, AddressOf(warp, step, lane), size,
                         /*writes=*/false);
  };
  const size_t width = size;
  ForEachRun(warp, step, lanes, size, [&](int first, int count, int stride) {
    if (const char* const bytes =
            access(first).TrySweep(count, stride, nullptr))
      return CopyValues(values + first * width, size, bytes, stride, count,
                        size);
    for (int lane = first; lane < first + count; ++lane)
      CopyValue(values + lane * width, access(lane).Read(), size);
  });
}

ACCEL_ON_VECTORS void StoreLanes(Warp& warp, const Step& step, LaneMask lanes,
                                 int size, const char* values) {
  const auto access = [&](int lane) {
    return CheckedAccess(warp, step, lane, AddressOf(warp, step, lane), size,
                         /*writes=*/true);
  };
  const size_t width = size;
  ForEachRun(warp, step, lanes, size, [&](int first, int count, int stride) {
    const char* const stored = values + first * width;
    if (char* const bytes = access(first).TrySweep(count, stride, stored))
      return CopyValues(bytes, stride, stored, size, count, size);
    for (int lane = first; lane < first + count; ++lane)
      access(lane).Write(values + lane * width);
  });
}

[[gnu::flatten]] const char* Load(Warp& warp, const Step& step, int lane,
                                  Address address, int size) {
  return CheckedAccess(warp, step, lane, address, size, /*writes=*/false)
      .Read();
}

[[gnu::flatten]] void Store(Warp& warp, const Step& step, int lane,
                            Address address, int size, const void* value) {
  CheckedAccess(warp, step, lane, address, size, /*writes=*/true)
      .Write(static_cast<const char*>(value));
}

void Acquire(Warp& warp, const Step& step) {
  warp.has_polled = true;
  warp.block.acquired_at = warp.launch.Tick();
  // A counter in global memory must not hide a missing barrier.
  if (step.has_order || step.space != Space::kGlobal)
    warp.block.acquired_shared_at = warp.block.acquired_at;
}

void Release(Warp& warp) {
  warp.launch.released_at[warp.block.number] = warp.launch.Tick();
}

}  // namespace accel::sim::internal::ptx
