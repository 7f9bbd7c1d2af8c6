// With --values=off, device memory holds zeros, and so takes no host memory.
// Only small integer and Boolean tensors are computed. This keeps track of the
// bytes that hold placeholders. It takes the addresses at which the simulator
// finds them, and not the device's. Thread-safe.
#pragma once

#include <cstdint>

namespace accel::sim::internal {

// Set it before any device is used. It is not inline, or a front end's library
// would have a copy of its own.
extern constinit bool values_are_off;

// A tensor with more elements than this has no values, whatever its type.
inline constexpr int64_t kMostKnownElements = 1 << 20;

bool AreKnown(const char* bytes, int64_t count);
void SetKnown(const char* bytes, int64_t count, bool known);
// Makes them unknown zeros, and gives their pages back to the host.
void ForgetValues(char* bytes, int64_t count);

// These three work with values on too.

// Poisons a new allocation, or with values off makes it known zeros.
void PrepareDeviceBytes(char* bytes, int64_t count);
// As memmove and memset, for bytes of no known type.
enum class Source { kDevice, kHost };
void CopyToDeviceBytes(char* target, const char* source, int64_t count,
                       Source where = Source::kDevice);
void FillDeviceBytes(char* target, int value, int64_t count);

}  // namespace accel::sim::internal
