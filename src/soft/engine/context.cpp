#include "soft/engine/context.hpp"

#include "soft/engine/queue_pair.hpp"

namespace verbsmith::soft {

Context::Context(Device& device) : device_(device), removals_before_(device.times_removed()) {
  if (device.is_removed()) refuse(ENODEV, "{} has been removed", device.name());
}

void Context::add(const std::shared_ptr<Shareable>& object) {
  object->handle_ = engine().new_handle();
  objects_.emplace(object->handle_, object);
}

void Context::destroy(Shareable& object, const char* what) {
  object.refuse_if_used(what);
  const auto found = objects_.find(object.handle_);
  if (found == objects_.end()) {
    if (is_closed_) return;
    refuse(ENOENT, "the {} was destroyed through another context; unimport it", what);
  }
  object.revoke();
  objects_.erase(found);
}

void Context::close() noexcept {
  is_closed_ = true;
  if (device_.in_use(Device::Resource::qp) != 0) {
    for (Qp* qp : engine().qps().owners()) {
      if (qp != nullptr && &qp->context() == this) qp->retire();
    }
  }
  revoke_objects();
}

// They point to each other, so none is freed before all have let go.
void Context::revoke_objects() noexcept {
  for (const auto& entry : objects_) entry.second->revoke();
  objects_.clear();
}

}  // namespace verbsmith::soft
