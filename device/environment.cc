#include "accel/device/environment.h"

#include <cstdlib>

namespace accel {

Environment Environment::OfProcess() {
  Environment environment;
  environment.live_ = true;
  return environment;
}

std::optional<std::string> Environment::Get(std::string_view name) const {
  if (live_) {
    if (const char* value = std::getenv(std::string(name).c_str()))
      return value;
  } else if (const auto found = fixed_.find(name); found != fixed_.end()) {
    return found->second;
  }
  return std::nullopt;
}

}  // namespace accel
