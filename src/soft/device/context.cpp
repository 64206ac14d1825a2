#include "soft/device/context.hpp"

namespace verbsmith::soft {

std::uint32_t HandleTable::new_handle() noexcept {
  static std::uint32_t last = 0;
  return ++last;
}

void HandleTable::add(const std::shared_ptr<Shareable>& object) {
  object->handle = new_handle();
  objects_.emplace(object->handle, object);
}

void HandleTable::destroy(Shareable& object, const char* what) {
  refuse_if_used(object.users, what);
  const auto found = objects_.find(object.handle);
  if (found == objects_.end()) {
    if (open_contexts == 0) return;
    refuse(ENOENT, "the {} was destroyed through another context; unimport it", what);
  }
  object.revoke();
  objects_.erase(found);
}

void HandleTable::revoke_all() noexcept {
  for (const auto& entry : objects_) entry.second->revoke();
  objects_.clear();
}

void Context::check_owns(const ibv_context* other, const char* what) const {
  if (other == nullptr || find_device(other->device) == nullptr ||
      of(const_cast<ibv_context*>(other)).handles != handles) {
    refuse(EINVAL, "the {} belongs to another context", what);
  }
}

}  // namespace verbsmith::soft
