#pragma once

#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"

#include "accel/base/fork_safe_mutex.h"
#include "accel/device/device.h"
#include "accel/device/environment.h"
#include "accel/stream/backend.h"
#include "accel/stream/internal/backend_state.h"

namespace accel {

namespace internal {
struct RegistryAccess;
}

// Back ends by name, and the environment that they are chosen in. Thread-safe,
// and nothing in it starts a driver. A back end lives as long as the registry,
// even once it has been overridden, so streams and guards stay valid.
class Registry {
 private:
  struct Slot;

 public:
  // A back end in force, as List() gives it.
  struct Entry {
    // Its device type's name, such as "cuda".
    std::string name;
    // The text that it was registered with.
    std::string description;
    // Never null. The registry owns it.
    const Backend* backend;
  };

  // When this is destroyed, the earlier back end is restored and the temporary
  // one is destroyed, so nothing may still be using it. Overrides of one name
  // must end in the reverse of the order in which they began.
  class [[nodiscard]] ScopedOverride {
   public:
    ScopedOverride(ScopedOverride&& other) noexcept;
    ScopedOverride& operator=(ScopedOverride&&) = delete;
    ~ScopedOverride();

   private:
    friend class Registry;
    ScopedOverride(Registry& registry, Slot* slot)
        : registry_(&registry), slot_(slot) {}

    Registry* registry_;
    Slot* slot_;
  };

  // Starts empty.
  explicit Registry(Environment environment = Environment::OfProcess());
  ~Registry();

  // `name` is that of the back end's device type; see RegisterDeviceType.
  // AlreadyExists when the name is taken.
  absl::Status Register(std::string_view name, std::string_view description,
                        Backend backend);
  // Like Register, but takes the place of any back end of that name.
  absl::Status Override(std::string_view name, std::string_view description,
                        Backend backend);
  // Like Override, but only while the result lives, which must not be longer
  // than the registry.
  absl::StatusOr<ScopedOverride> OverrideInScope(std::string_view name,
                                                 std::string_view description,
                                                 Backend backend);

  // NotFound when there is none. Takes no lock.
  absl::StatusOr<const Backend*> Find(DeviceType type) const;
  // In the order of DeviceTypes().
  std::vector<Entry> List() const;

  // The variables that selection and placement read.
  const Environment& environment() const { return environment_; }

  // For accel's own use.
  const internal::BackendTable& internal_table() const { return table_; }

 private:
  friend struct internal::RegistryAccess;

  absl::StatusOr<Slot*> Add(std::string_view name, std::string_view description,
                            std::shared_ptr<internal::BackendState> state,
                            bool replace);
  absl::StatusOr<ScopedOverride> AddInScope(
      std::string_view name, std::string_view description,
      std::shared_ptr<internal::BackendState> state);

  const Environment environment_;
  internal::BackendTable table_;
  mutable internal::ForkSafeMutex mutex_;
  // For each type, the one in force is last.
  std::map<DeviceType, std::vector<std::unique_ptr<Slot>>> slots_
      ABSL_GUARDED_BY(mutex_);
};

struct internal::RegistryAccess {
  // OverrideInScope, for a back end that the caller keeps for longer.
  static absl::StatusOr<Registry::ScopedOverride> OverrideInScope(
      Registry& registry, std::string_view name, std::string_view description,
      std::shared_ptr<BackendState> state) {
    return registry.AddInScope(name, description, std::move(state));
  }
};

}  // namespace accel
