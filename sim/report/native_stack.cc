#include "accel/sim/report/native_stack.h"

#include <pthread.h>
#include <unwind.h>

#include <algorithm>
#include <array>
#include <bit>
#include <map>
#include <utility>
#include <vector>

#include "absl/base/attributes.h"
#include "absl/container/flat_hash_map.h"

#include "accel/base/guarded.h"
#include "accel/base/thread_local.h"
#include "accel/sim/report/stack_budget.h"
#include "accel/sim/report/symbolize.h"

// LibTorch has no frame pointers, and the system's unwinder takes microseconds.
// But a function's frame nearly always has the same size. So each thread learns
// from the unwinder how far each return address lies from the next one on the
// stack. From then on it hops from one return address to the next, and goes
// back to the unwinder only when it meets an address that it does not know.
//
// Abseil needs frame pointers. torch::unwind does not, but it is about seven
// times as slow as this, and would make the machine link LibTorch.

namespace accel::sim::internal {
namespace {

// LibTorch's dispatcher takes about 30 of these.
constexpr size_t kFramesToAPlace = 40;
constexpr size_t kMostCachedStacks = 16384;
// These stand in place of a distance, which is otherwise a count of words.
constexpr int32_t kOutermost = 0;
constexpr int32_t kVaries = -1;

struct RawFrames {
  std::array<uintptr_t, kMaxDepth + 1> addresses;
  std::array<uintptr_t, kMaxDepth + 1> stack_pointers;
  size_t depth = 0;
  // Of the first kMaxDepth addresses.
  uint64_t hash = 0;
};

uint64_t Mix(uint64_t hash, uintptr_t address) {
  return (std::rotl(hash, 7) ^ address) * 0x9E3779B97F4A7C15;
}

struct ThreadCache {
  struct Hop {
    uintptr_t address = 0;
    int32_t distance = 0;
    // Where the last walk went from here. Trying it first saves a look-up.
    Hop* last_caller = nullptr;
  };
  static constexpr size_t kSlots = 8192;

  ThreadCache() {
    pthread_attr_t attributes;
    void* low = nullptr;
    size_t size = 0;
    if (pthread_getattr_np(pthread_self(), &attributes) != 0) return;
    pthread_attr_getstack(&attributes, &low, &size);
    pthread_attr_destroy(&attributes);
    stack_begin = static_cast<const uintptr_t*>(low);
    stack_end = reinterpret_cast<const uintptr_t*>(
        static_cast<const char*>(low) + size);
  }

  // The slot that holds `address`, or else one to put it in.
  Hop& Slot(uintptr_t address) {
    const size_t home = (address * 0x9E3779B97F4A7C15) >> 51;
    for (size_t i = 0; i < 4; ++i) {
      Hop& hop = hops[(home + i) % kSlots];
      if (hop.address == address || hop.address == 0) return hop;
    }
    return hops[home];
  }

  std::array<Hop, kSlots> hops;
  Hop* last_innermost = nullptr;
  absl::flat_hash_map<uint64_t, const NativeStack*> stacks_by_hash;
  const uintptr_t* stack_begin = nullptr;
  const uintptr_t* stack_end = nullptr;
};

std::vector<uintptr_t> AddressesIn(const RawFrames& frames) {
  return {frames.addresses.begin(), frames.addresses.begin() + frames.depth};
}

const NativeStack* Intern(const RawFrames& frames) {
  std::vector<uintptr_t> addresses = AddressesIn(frames);
  const accel::internal::LockedGlobal<
      std::map<std::vector<uintptr_t>, NativeStack>>
      stacks;
  if (!stacks->contains(addresses))
    ShortenToBudget(addresses, kFramesToAPlace, stacks->size());
  return &stacks->try_emplace(addresses, addresses).first->second;
}

ABSL_ATTRIBUTE_NO_SANITIZE_ADDRESS bool Hop(ThreadCache& cache,
                                            const uintptr_t* slot,
                                            ModuleRange last,
                                            RawFrames& frames) {
  if (slot < cache.stack_begin) return false;
  const uintptr_t* const stack_end = cache.stack_end;
  size_t depth = 0;
  uint64_t hash = 0;
  for (ThreadCache::Hop** guess = &cache.last_innermost; depth < kMaxDepth;) {
    if (slot >= stack_end) return false;
    const uintptr_t address = *slot;
    if (last.Contains(address)) break;
    ThreadCache::Hop* hop = *guess;
    if (hop == nullptr || hop->address != address) [[unlikely]] {
      hop = &cache.Slot(address);
      if (hop->address != address || address == 0) return false;
      *guess = hop;
    }
    frames.addresses[depth++] = address;
    hash = Mix(hash, address);
    if (hop->distance == kOutermost) break;
    if (hop->distance <= kVaries) return false;
    slot += hop->distance;
    guess = &hop->last_caller;
  }
  frames.depth = depth;
  frames.hash = hash;
  return true;
}

void Unwind(uintptr_t first, RawFrames& frames) {
  struct Search {
    uintptr_t first;
    RawFrames& frames;
  } walk{first, frames};
  frames.depth = 0;
  _Unwind_Backtrace(
      [](_Unwind_Context* context, void* argument) {
        auto& [wanted, found] = *static_cast<Search*>(argument);
        const uintptr_t address = _Unwind_GetIP(context);
        if (address == 0) return _URC_END_OF_STACK;
        if (found.depth == 0 && address != wanted) return _URC_NO_REASON;
        found.addresses[found.depth] = address;
        found.stack_pointers[found.depth] = _Unwind_GetCFA(context);
        return ++found.depth > kMaxDepth ? _URC_END_OF_STACK : _URC_NO_REASON;
      },
      &walk);
}

ABSL_ATTRIBUTE_NO_SANITIZE_ADDRESS void Learn(ThreadCache& cache,
                                              const RawFrames& frames) {
  for (size_t i = 0; i < std::min(frames.depth, kMaxDepth); ++i) {
    int32_t distance = kOutermost;
    if (i + 1 < frames.depth) {
      // Across a signal handler, the next address is not where a call would
      // have put it.
      const auto* next =
          reinterpret_cast<const uintptr_t*>(frames.stack_pointers[i + 1]) - 1;
      const bool called = next >= cache.stack_begin && next < cache.stack_end &&
                          *next == frames.addresses[i + 1];
      distance = called ? static_cast<int32_t>((frames.stack_pointers[i + 1] -
                                                frames.stack_pointers[i]) /
                                               sizeof(uintptr_t))
                        : kVaries;
    }
    ThreadCache::Hop& hop = cache.Slot(frames.addresses[i]);
    hop = {frames.addresses[i],
           hop.address == frames.addresses[i] && hop.distance != distance
               ? kVaries
               : distance};
  }
}

// It must be inlined, since it starts from its caller's own frame.
ABSL_ATTRIBUTE_ALWAYS_INLINE inline void Walk(ThreadCache& cache,
                                              ModuleRange last,
                                              RawFrames& frames) {
  if (Hop(cache, static_cast<const uintptr_t*>(__builtin_frame_address(0)) + 1,
          last, frames))
    return;
  Unwind(reinterpret_cast<uintptr_t>(__builtin_return_address(0)), frames);
  Learn(cache, frames);
  const size_t found = std::min(std::exchange(frames.depth, 0), kMaxDepth);
  while (frames.depth < found && !last.Contains(frames.addresses[frames.depth]))
    frames.hash = Mix(frames.hash, frames.addresses[frames.depth++]);
}

}  // namespace

std::vector<Frame> NativeStack::Resolve() const {
  return Symbolize(return_addresses_);
}

const Stack* CaptureNativeStack() { return CaptureNativeStackUnder({}); }

ABSL_ATTRIBUTE_NOINLINE const NativeStack* CaptureNativeStackUnder(
    ModuleRange module) {
  ThreadCache& cache = accel::internal::ThreadLocal<ThreadCache>();
  RawFrames frames;
  Walk(cache, module, frames);
  if (cache.stacks_by_hash.size() >= kMostCachedStacks)
    cache.stacks_by_hash.clear();
  const NativeStack*& stack = cache.stacks_by_hash[frames.hash];
  if (stack == nullptr) stack = Intern(frames);
  return stack;
}

ABSL_ATTRIBUTE_NOINLINE std::vector<uintptr_t> ReturnAddresses() {
  RawFrames frames;
  Walk(accel::internal::ThreadLocal<ThreadCache>(), {}, frames);
  return AddressesIn(frames);
}

}  // namespace accel::sim::internal
