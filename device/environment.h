#pragma once

#include <functional>
#include <initializer_list>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

namespace accel {

// Environment variables: the process's own, read anew at each call, or a fixed
// set. A copyable value, as thread-safe as getenv.
class Environment {
 public:
  using Variables = std::map<std::string, std::string, std::less<>>;

  // No variable is set.
  Environment() = default;
  explicit Environment(Variables variables) : fixed_(std::move(variables)) {}
  Environment(std::initializer_list<Variables::value_type> variables)
      : fixed_(variables) {}

  static Environment OfProcess();

  // Empty when the variable is unset, which differs from being set to "".
  std::optional<std::string> Get(std::string_view name) const;

 private:
  Variables fixed_;
  bool live_ = false;
};

}  // namespace accel
