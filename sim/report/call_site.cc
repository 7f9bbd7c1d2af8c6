#include "accel/sim/report/call_site.h"

#include <pthread.h>
#include <unwind.h>

#include <algorithm>
#include <array>
#include <mutex>
#include <set>
#include <utility>

#include "absl/base/attributes.h"
#include "absl/container/flat_hash_map.h"

#include "accel/base/fork_safe_mutex.h"

// LibTorch has no frame pointers, and the system's unwinder takes microseconds.
// But a function's frame is nearly always the same size. So each thread learns,
// from the unwinder, how far each return address lies from the next one on the
// stack, and from then on hops between them. A word that it has not seen as a
// return address sends it back to the unwinder.

namespace accel::sim::internal {
namespace {

constexpr size_t kMaxDepth = 64;
// In place of a distance, in words.
constexpr int32_t kOutermost = 0;
constexpr int32_t kVaries = -1;

struct Frames {
  std::array<uintptr_t, kMaxDepth + 1> addresses;
  std::array<uintptr_t, kMaxDepth + 1> stack_pointers;
  size_t depth = 0;
};

struct ThreadCache {
  struct Hop {
    uintptr_t address = 0;
    int32_t distance = 0;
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
  absl::flat_hash_map<uint64_t, CallSite> sites;
  const uintptr_t* stack_begin = nullptr;
  const uintptr_t* stack_end = nullptr;
};

// Null once the thread's destructors have begun.
ThreadCache* Cache() {
  thread_local ThreadCache* cache = new ThreadCache;
  struct Owner {
    ~Owner() { delete std::exchange(cache, nullptr); }
  };
  thread_local Owner owner;
  return cache;
}

CallSite Intern(const Frames& frames) {
  static auto* const mutex = new accel::internal::ForkSafeMutex;
  static auto* const stacks = new std::set<std::vector<uintptr_t>>;
  const std::lock_guard lock(*mutex);
  return &*stacks
               ->emplace(
                   frames.addresses.begin(),
                   frames.addresses.begin() + std::min(frames.depth, kMaxDepth))
               .first;
}

ABSL_ATTRIBUTE_NO_SANITIZE_ADDRESS bool Hop(ThreadCache& cache,
                                            const uintptr_t* slot,
                                            Frames& frames) {
  for (frames.depth = 0; frames.depth < kMaxDepth;) {
    if (slot < cache.stack_begin || slot >= cache.stack_end) return false;
    const ThreadCache::Hop& hop = cache.Slot(*slot);
    if (hop.address != *slot || hop.address == 0 || hop.distance == kVaries)
      return false;
    frames.addresses[frames.depth++] = hop.address;
    if (hop.distance == kOutermost) break;
    slot += hop.distance;
  }
  return true;
}

void Unwind(uintptr_t first, Frames& frames) {
  struct Walk {
    uintptr_t first;
    Frames& frames;
  } walk{first, frames};
  frames.depth = 0;
  _Unwind_Backtrace(
      [](_Unwind_Context* context, void* argument) {
        auto& [wanted, found] = *static_cast<Walk*>(argument);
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
                                              const Frames& frames) {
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

}  // namespace

ABSL_ATTRIBUTE_NOINLINE CallSite CaptureCallSite() {
  ThreadCache* cache = Cache();
  Frames frames;
  if (cache == nullptr ||
      !Hop(*cache,
           static_cast<const uintptr_t*>(__builtin_frame_address(0)) + 1,
           frames)) {
    Unwind(reinterpret_cast<uintptr_t>(__builtin_return_address(0)), frames);
    if (cache == nullptr) return Intern(frames);
    Learn(*cache, frames);
  }
  uint64_t hash = 0;
  for (size_t i = 0; i < std::min(frames.depth, kMaxDepth); ++i)
    hash =
        ((hash << 7 | hash >> 57) ^ frames.addresses[i]) * 0x9E3779B97F4A7C15;
  CallSite& site = cache->sites[hash];
  if (site == nullptr) site = Intern(frames);
  return site;
}

}  // namespace accel::sim::internal
