#include "accel/sim/collectives/call_site.h"

#include <map>
#include <vector>

#include "nlohmann/json.hpp"

#include "accel/base/guarded.h"

namespace accel::sim::internal::collectives {
namespace {

class ReceivedStack final : public Stack {
 public:
  explicit ReceivedStack(const std::string& encoded)
      : content_(nlohmann::json::parse(encoded)) {}

  bool is_python() const override { return content_["python"]; }
  bool is_backward() const override { return content_["backward"]; }

 private:
  std::vector<Frame> Resolve() const override {
    std::vector<Frame> frames;
    for (const nlohmann::json& frame : content_["frames"])
      frames.push_back(
          {frame[0], frame[1], frame[2], frame[3], frame[4], frame[5]});
    return frames;
  }

  const nlohmann::json content_;
};

}  // namespace

const std::string& Encoded(const Stack& stack) {
  using Known =
      accel::internal::LockedGlobal<std::map<const Stack*, std::string>>;
  if (const Known known; known->contains(&stack)) return known->at(&stack);
  nlohmann::json frames = nlohmann::json::array();
  for (const Frame& frame : stack.frames()) {
    if (frame.owner != Frame::Owner::kPlatform ||
        (stack.is_python() && frame.module.empty()))
      frames.push_back({frame.function, frame.file, frame.line, frame.module,
                        frame.offset, frame.owner});
  }
  const nlohmann::json content = {{"python", stack.is_python()},
                                  {"backward", stack.is_backward()},
                                  {"frames", frames}};
  return Known()
      ->try_emplace(&stack,
                    content.dump(-1, ' ', /*ensure_ascii=*/false,
                                 nlohmann::json::error_handler_t::replace))
      .first->second;
}

const Stack* DecodedStack(const std::string& encoded) {
  return &accel::internal::LockedGlobal<std::map<std::string, ReceivedStack>>()
              ->try_emplace(encoded, encoded)
              .first->second;
}

}  // namespace accel::sim::internal::collectives
