#include "accel/backends/registry.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"

#include "accel/base/mutex.h"
#include "accel/base/status_macros.h"
#include "accel/base/text.h"

namespace accel {

struct Registry::Slot {
  DeviceType type;
  std::string description;
  std::shared_ptr<internal::BackendState> state;
};

namespace {

std::shared_ptr<internal::BackendState> NewState(Backend backend) {
  return std::make_shared<internal::BackendState>(std::move(backend));
}

}  // namespace

Registry::ScopedOverride::ScopedOverride(ScopedOverride&& other) noexcept
    : registry_(other.registry_), slot_(std::exchange(other.slot_, nullptr)) {}

Registry::ScopedOverride::~ScopedOverride() {
  if (slot_ == nullptr) return;
  // Destroyed after the lock is released, as that may block.
  std::unique_ptr<Slot> ended;
  const internal::ScopedLock lock(registry_->mutex_);
  auto& slots = registry_->slots_[slot_->type];
  const auto position =
      std::ranges::find(slots, slot_, &std::unique_ptr<Slot>::get);
  ended = std::move(*position);
  slots.erase(position);
  registry_->table_.Set(ended->type,
                        slots.empty() ? nullptr : slots.back()->state.get());
}

Registry::Registry(Environment environment)
    : environment_(std::move(environment)) {}

Registry::~Registry() = default;

absl::Status Registry::Register(std::string_view name,
                                std::string_view description, Backend backend) {
  return Add(name, description, NewState(std::move(backend)), /*replace=*/false)
      .status();
}

absl::Status Registry::Override(std::string_view name,
                                std::string_view description, Backend backend) {
  return Add(name, description, NewState(std::move(backend)), /*replace=*/true)
      .status();
}

absl::StatusOr<Registry::ScopedOverride> Registry::OverrideInScope(
    std::string_view name, std::string_view description, Backend backend) {
  return AddInScope(name, description, NewState(std::move(backend)));
}

absl::StatusOr<Registry::ScopedOverride> Registry::AddInScope(
    std::string_view name, std::string_view description,
    std::shared_ptr<internal::BackendState> state) {
  ACCEL_ASSIGN_OR_RETURN(Slot * slot, Add(name, description, std::move(state),
                                          /*replace=*/true));
  return ScopedOverride(*this, slot);
}

absl::StatusOr<const Backend*> Registry::Find(DeviceType type) const {
  if (const internal::BackendState* state = table_.StateOf(type))
    return &state->backend();
  return internal::BackendTable::NotRegistered(type);
}

std::vector<Registry::Entry> Registry::List() const {
  const internal::ScopedLock lock(mutex_);
  std::vector<Entry> entries;
  for (const auto& [type, slots] : slots_) {
    if (slots.empty()) continue;
    entries.push_back({std::string(DeviceTypeName(type)),
                       slots.back()->description,
                       &slots.back()->state->backend()});
  }
  return entries;
}

absl::StatusOr<Registry::Slot*> Registry::Add(
    std::string_view name, std::string_view description,
    std::shared_ptr<internal::BackendState> state, bool replace) {
  const Backend& backend = state->backend();
  const std::string subject = absl::StrCat("back end ", internal::Quote(name));
  if (backend.device == nullptr || backend.memory == nullptr ||
      backend.stream == nullptr) {
    return absl::InvalidArgumentError(absl::StrCat(
        subject, " needs all of its device, memory and stream interfaces"));
  }
  const DeviceType type = backend.device->type();
  if (static_cast<size_t>(type) >= DeviceTypes().size() ||
      DeviceTypeName(type) != name) {
    return absl::InvalidArgumentError(
        absl::StrCat(subject, " has devices of type ", DeviceTypeName(type),
                     "; register it under that name, or get a new type from "
                     "RegisterDeviceType"));
  }
  const internal::ScopedLock lock(mutex_);
  auto& slots = slots_[type];
  if (!replace && !slots.empty()) {
    return absl::AlreadyExistsError(absl::StrCat(
        subject, " is already registered; use Override to replace it"));
  }
  slots.push_back(std::make_unique<Slot>(
      Slot{type, std::string(description), std::move(state)}));
  table_.Set(type, slots.back()->state.get());
  return slots.back().get();
}

}  // namespace accel
