#include "accel/device/torch/errors.h"

#include <new>

#include "absl/strings/match.h"
#include "c10/util/Exception.h"

namespace accel::internal {

absl::Status CurrentExceptionAsStatus() {
  try {
    throw;
  } catch (const c10::OutOfMemoryError& error) {
    return absl::ResourceExhaustedError(error.what_without_backtrace());
  } catch (const c10::IndexError& error) {
    return absl::OutOfRangeError(error.what_without_backtrace());
  } catch (const c10::ValueError& error) {
    return absl::InvalidArgumentError(error.what_without_backtrace());
  } catch (const c10::TypeError& error) {
    return absl::InvalidArgumentError(error.what_without_backtrace());
  } catch (const c10::NotImplementedError& error) {
    return absl::UnimplementedError(error.what_without_backtrace());
  } catch (const c10::Error& error) {
    // The CPU, MPS and pinned allocators throw plain errors when they run out.
    const char* message = error.what_without_backtrace();
    const bool exhausted = absl::StrContains(message, "out of memory") ||
                           absl::StrContains(message, "can't allocate memory");
    return exhausted ? absl::ResourceExhaustedError(message)
                     : absl::UnknownError(message);
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError("out of host memory");
  } catch (const std::exception& error) {
    return absl::UnknownError(error.what());
  } catch (...) {
    return absl::UnknownError("an exception that is not a std::exception");
  }
}

}  // namespace accel::internal
