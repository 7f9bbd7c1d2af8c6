// Stacks are kept for good, and a program that recurses at random has no end of
// them. So once there are many, new ones are shortened until they recur.
#pragma once

#include <algorithm>
#include <cstddef>

namespace accel::sim::internal {

// `calls` is innermost first, and its first `head` are enough to name a place.
// `kept` is how many stacks there are.
template <typename Calls>
void ShortenToBudget(Calls& calls, size_t head, size_t kept) {
  constexpr size_t kMostWhole = 4096;
  constexpr size_t kMostWithEveryCaller = 65536;
  if (kept < kMostWhole) return;
  if (kept >= kMostWithEveryCaller) calls.resize(std::min(calls.size(), head));
  // This leaves each frame that a suppression could match.
  auto last = calls.begin();
  for (const auto& call : calls) {
    if (std::find(calls.begin(), last, call) == last) *last++ = call;
  }
  calls.erase(last, calls.end());
}

}  // namespace accel::sim::internal
