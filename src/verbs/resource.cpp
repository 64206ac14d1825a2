#include "verbs/resource.hpp"

#include <cerrno>
#include <cstdlib>

#include "support/race_detector.hpp"
#include "verbs/new_kind.hpp"
#include "verbsmith/poll_state.hpp"

namespace verbsmith {
namespace detail {
namespace {

/// How `release` tells `close`, further up this thread's stack, that the device refused.
struct FailedDestroy {
  const Resource* resource = nullptr;
  int code = 0;
};
thread_local FailedDestroy failed_destroy;

int free_buffer(ibv_buf* buffer) {
  verbs().free_buf(buffer);
  return 0;
}

}  // namespace

Resource::Resource(void* native, Destroy destroy, Parents parents) noexcept
    : native_(native), destroy_(destroy), parents_(std::move(parents)) {}

std::shared_ptr<Resource> Resource::ancestor(const void* native) const noexcept {
  for (const Parent& parent : parents_) {
    if (parent.resource_ && parent.resource_->native_ == native) return parent.resource_;
  }
  for (const Parent& parent : parents_) {
    if (auto found = parent.resource_ ? parent.resource_->ancestor(native) : nullptr) return found;
  }
  return nullptr;
}

void Resource::replace_parent(const void* native, Parent parent) {
  std::erase_if(parents_,
                [&](const Parent& old) { return old.resource_ && old.resource_->native_ == native; });
  parents_.push_back(std::move(parent));
}

std::shared_ptr<Resource> Resource::share(Resource* resource) {
  std::shared_ptr<Resource> shared = support::race_detector::share(resource, &release);
  resource->on_shared(shared);
  if (resource->topic != About::nothing) remember_for_events(shared, resource->owned());
  return shared;
}

// An object that is not destroyed keeps its parents for ever: the device may still write to their memory.
void Resource::release(Resource* resource) noexcept {
  if (resource->topic != About::nothing) forget_for_events(*resource);
  // A forked child shares the kernel's objects with its parent, and must not destroy them under it.
  if (resource->owned() && resource->mark_.inherited()) return;
  release_cq_lock();
  if (const int result = resource->destroy(); result != 0) {
    failed_destroy = {resource, result == see_errno ? errno : std::abs(result)};
    return;
  }
  delete resource;
}

// Drops the reference first, since only that tells whether it was the last without racing other threads.
void Resource::close(std::shared_ptr<Resource>& resource) {
  Resource* const closing = resource.get();
  failed_destroy = {};
  resource.reset();
  if (closing == nullptr || failed_destroy.resource != closing) return;
  const Failure failure(failed_destroy.code);
  resource = share(closing);
  throw failure.error(nullptr, "destroy the resource",
                      failure.code() == EBUSY ? Problem("something made from it still exists") : Problem());
}

#define VERBSMITH_DESTROY(Native, text, function) \
  int Kind<Native>::destroy(void* native) { return function(static_cast<Native*>(native)); }
VERBSMITH_KINDS(VERBSMITH_DESTROY)

void throw_empty(const char* kind) {
  throw Error(EBADF, format("the handle of the {} is empty: closed, moved from, or never set", kind));
}

void throw_empty_handle() { throw_empty("resource"); }

template std::shared_ptr<Resource> wrap(ibv_ah*, Ownership, Parents);
template std::shared_ptr<Resource> wrap(ibv_comp_cntr*, Ownership, Parents);
template std::shared_ptr<Resource> wrap(ibv_context*, Ownership, Parents);
template std::shared_ptr<Resource> wrap(ibv_counters*, Ownership, Parents);
template std::shared_ptr<Resource> wrap(ibv_dm*, Ownership, Parents);
template std::shared_ptr<Resource> wrap(ibv_dmah*, Ownership, Parents);
template std::shared_ptr<Resource> wrap(ibv_flow*, Ownership, Parents);
template std::shared_ptr<Resource> wrap(ibv_pd*, Ownership, Parents);
template std::shared_ptr<Resource> wrap(ibv_rwq_ind_table*, Ownership, Parents);
template std::shared_ptr<Resource> wrap(ibv_td*, Ownership, Parents);
template std::shared_ptr<Resource> wrap(ibv_wq*, Ownership, Parents);
template std::shared_ptr<Resource> wrap(ibv_xrcd*, Ownership, Parents);

}  // namespace detail

AnyHandle::AnyHandle(std::shared_ptr<detail::Resource> resource) noexcept
    : native_(resource ? resource->native() : nullptr), resource_(std::move(resource)) {}

void AnyHandle::close() {
  detail::Resource::close(resource_);
  native_ = nullptr;
}

}  // namespace verbsmith
