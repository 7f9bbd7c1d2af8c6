#pragma once

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <map>

#include "c10/core/CPUAllocator.h"

namespace sweep {

// While one lives, each CPU tensor is filled with one byte and followed by
// padding of the same. A kernel whose results depend on that byte has read
// memory that it was not given. Not thread-safe.
class ScopedPadding {
 public:
  explicit ScopedPadding(unsigned char fill) {
    allocator().fill = fill;
    c10::SetCPUAllocator(&allocator());
  }
  ~ScopedPadding() { c10::SetCPUAllocator(outer_); }

  // How many freed tensors have had their padding written to.
  static int overruns() { return allocator().overruns; }

 private:
  struct Allocator final : c10::Allocator {
    static constexpr size_t kPadding = 4096;

    struct Live {
      size_t bytes;
      unsigned char fill;
    };

    c10::DataPtr allocate(size_t bytes) override {
      TORCH_CHECK(bytes < size_t{1} << 26, "the made-up sizes are too large");
      if (bytes == 0) return {nullptr, nullptr, &Free, c10::kCPU};
      void* data = std::aligned_alloc(64, (bytes + kPadding + 63) / 64 * 64);
      std::memset(data, fill, bytes + kPadding);
      live[data] = {bytes, fill};
      return {data, data, &Free, c10::kCPU};
    }
    c10::DeleterFnPtr raw_deleter() const override { return &Free; }
    void copy_data(void* target, const void* source,
                   size_t bytes) const override {
      default_copy_data(target, source, bytes);
    }

    static void Free(void* data) {
      if (data == nullptr) return;
      const Live freed = allocator().live.extract(data).mapped();
      const unsigned char* padding =
          static_cast<unsigned char*>(data) + freed.bytes;
      if (std::count(padding, padding + kPadding, freed.fill) != kPadding)
        ++allocator().overruns;
      std::free(data);
    }

    unsigned char fill = 0;
    int overruns = 0;
    std::map<void*, Live> live;
  };

  static Allocator& allocator() {
    static auto* const instance = new Allocator;
    return *instance;
  }

  c10::Allocator* const outer_ = c10::GetCPUAllocator();
};

}  // namespace sweep
