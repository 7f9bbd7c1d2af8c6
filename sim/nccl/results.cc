#include "accel/sim/nccl/results.h"

#include <cstdio>
#include <exception>
#include <set>

#include "accel/base/locked_global.h"
#include "accel/base/text.h"
#include "accel/sim/cuda/errors.h"

namespace accel::sim::internal::nccl {
namespace {

// Callers may keep an error's text for good.
struct Messages {
  std::set<std::string> all;
  const char* last = "";
};
using LockedMessages = accel::internal::LockedGlobal<Messages>;

// Returns whether it is new.
bool KeepAsLast(const std::string& message) {
  const LockedMessages messages;
  const auto [kept, is_new] =
      messages->all.insert(accel::internal::Printable(message));
  messages->last = kept->c_str();
  return is_new;
}

}  // namespace

void Announce(const Failure& failure) {
  if (KeepAsLast(failure.what()))
    std::fprintf(stderr, "accel: NCCL: %s\n",
                 accel::internal::Printable(failure.what()).c_str());
}

Result Call(absl::FunctionRef<void()> body) noexcept {
  try {
    cuda::ForbidInHostFunction();
    body();
    return kSuccess;
  } catch (const Failure& failure) {
    Announce(failure);
    return failure.result();
  } catch (const cuda::Failure& failure) {
    KeepAsLast(cuda::WordsOf(failure));
    return kCudaError;
  } catch (const std::exception& error) {
    KeepAsLast(error.what());
    return kSystemError;
  }
}

extern "C" const char* ncclGetLastError() { return LockedMessages()->last; }

}  // namespace accel::sim::internal::nccl
