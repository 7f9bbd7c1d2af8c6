#pragma once

#include <cstdint>
#include <initializer_list>
#include <string_view>
#include <vector>

namespace accel {

enum class Capability : uint8_t {
  // Streams run side by side. Without it they are emulated on one queue.
  kConcurrentStreams,
  kStreamPriorities,
  kPinnedMemory,
  // Copies to and from pinned host memory can safely be left in flight.
  kAsyncHostCopies,
  // A non-blocking upload is done with a pageable source when it returns.
  kAsyncPageableUploads,
  // Copies between two of its devices can safely be left in flight.
  kAsyncPeerCopies,
  // The allocator keeps its own peaks.
  kNativePeaks,
  kReleaseCache,
  // float64 is held at full precision.
  kFloat64,
};

// "pinned_memory".
std::string_view CapabilityName(Capability capability);

// A set of capabilities; a small value.
class Capabilities {
 public:
  constexpr Capabilities() = default;
  constexpr Capabilities(std::initializer_list<Capability> capabilities) {
    for (const Capability capability : capabilities) bits_ |= Bit(capability);
  }

  constexpr bool Has(Capability capability) const {
    return (bits_ & Bit(capability)) != 0;
  }

  // A copy that has, or lacks, `capability`.
  constexpr Capabilities With(Capability capability,
                              bool present = true) const {
    Capabilities result;
    result.bits_ = present ? bits_ | Bit(capability) : bits_ & ~Bit(capability);
    return result;
  }

  std::vector<Capability> List() const;

  bool operator==(const Capabilities&) const = default;

 private:
  static constexpr uint64_t Bit(Capability capability) {
    return uint64_t{1} << static_cast<int>(capability);
  }

  uint64_t bits_ = 0;
};

}  // namespace accel
