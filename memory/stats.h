#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace accel {

enum class Accuracy : uint8_t {
  kUnavailable,
  // The largest value seen at intervals. A brief spike may be missing.
  kSampled,
  kExact,
};

// "exact".
constexpr std::string_view AccuracyName(Accuracy accuracy) {
  return accuracy == Accuracy::kExact     ? "exact"
         : accuracy == Accuracy::kSampled ? "sampled"
                                          : "unavailable";
}

// A number of bytes and how far it can be trusted. Unknown is never zero.
class MemoryFigure {
 public:
  // Unavailable.
  constexpr MemoryFigure() = default;
  constexpr MemoryFigure(std::optional<int64_t> bytes, Accuracy accuracy)
      : bytes_(bytes.value_or(0)),
        accuracy_(bytes ? accuracy : Accuracy::kUnavailable) {}

  // Empty when unavailable.
  constexpr std::optional<int64_t> bytes() const {
    return accuracy_ == Accuracy::kUnavailable ? std::nullopt
                                               : std::optional(bytes_);
  }
  constexpr Accuracy accuracy() const { return accuracy_; }

 private:
  int64_t bytes_ = 0;
  Accuracy accuracy_ = Accuracy::kUnavailable;
};

struct MemoryStats {
  // Held by live tensors.
  MemoryFigure allocated;
  // Held by the allocator, its cache included.
  MemoryFigure reserved;
  MemoryFigure peak_allocated;
  MemoryFigure peak_reserved;
};

// The whole device's, other processes included.
struct MemoryCapacity {
  MemoryFigure free;
  MemoryFigure total;
};

}  // namespace accel
