#include <map>
#include <string>
#include <utility>

#include "torch/library.h"

#include "accel/base/guarded.h"
#include "accel/sim/torch/operators/operators.h"

namespace accel::sim::internal {

torch::Library& LibraryFor(c10::DispatchKey key,
                           const std::string& name_space) {
  const accel::internal::LockedGlobal<
      std::map<std::pair<c10::DispatchKey, std::string>, torch::Library>>
      libraries;
  return libraries
      ->try_emplace({key, name_space}, torch::Library::IMPL, name_space, key,
                    __FILE__, __LINE__)
      .first->second;
}

}  // namespace accel::sim::internal
