// Protection domains, and the parent and thread domains that extend them.
#include "verbsmith/protection_domain.hpp"

#include "verbs/explain.hpp"
#include "verbs/resource.hpp"
#include "verbsmith/context.hpp"
#include "verbsmith/parent_domain.hpp"

namespace verbsmith {

using namespace detail;

namespace {

// The provider that calls these is C, through which no exception may pass.
void* allocate_queue(ibv_pd*, void* allocator, std::size_t size, std::size_t alignment,
                     std::uint64_t type) noexcept {
  try {
    return static_cast<QueueAllocator*>(allocator)->allocate(size, alignment, type);
  } catch (...) {
    return nullptr;
  }
}

void free_queue(ibv_pd*, void* allocator, void* memory, std::uint64_t type) noexcept {
  static_cast<QueueAllocator*>(allocator)->deallocate(memory, type);
}

int unimport_domain(void* pd) {
  verbs().unimport_pd(static_cast<ibv_pd*>(pd));
  return 0;
}

}  // namespace

ProtectionDomain Context::create_pd() const {
  ibv_pd* pd = check(verbs().alloc_pd(live(*this)), native(), "create a protection domain");
  return ProtectionDomain::adopt(pd, {*this});
}

ProtectionDomain Context::import_pd(std::uint32_t handle) const {
  ibv_pd* pd = check(verbs().import_pd(live(*this), handle), native(), "import a protection domain");
  return ProtectionDomain(wrap_as<Resource>(pd, Ownership::owned, {*this}, unimport_domain));
}

ProtectionDomain Context::create_parent_domain(ibv_parent_domain_init_attr attributes,
                                               Parents parents) const {
  if (attributes.pd == nullptr) throw Error(EINVAL, "a parent domain needs a protection domain");
  require_own(live(*this), attributes.pd, "protection domain");
  ibv_pd* pd = check(ibv_alloc_parent_domain(native(), &attributes), native(), "create a parent domain");
  return ProtectionDomain::adopt(pd, with(std::move(parents), *this));
}

ThreadDomain Context::create_thread_domain() const {
  ibv_td_init_attr attributes{};
  return ThreadDomain::adopt(
      check(ibv_alloc_td(live(*this), &attributes), native(), "create a thread domain"), {*this});
}

Context ThreadDomain::context() const { return parent_of<Context>(*this, live(*this)->context); }

Context ProtectionDomain::context() const { return parent_of<Context>(*this, live(*this)->context); }

ProtectionDomain ProtectionDomain::create_parent_domain(const ParentDomainOptions& options) const {
  ibv_parent_domain_init_attr attributes{.pd = live(*this), .td = options.thread_domain.native()};
  if (options.allocator) {
    attributes.comp_mask = IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS | IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT;
    attributes.alloc = allocate_queue;
    attributes.free = free_queue;
    attributes.pd_context = options.allocator.get();
  }
  if (options.allow_unprotected_memory)
    attributes.comp_mask |= newer::IBV_PARENT_DOMAIN_INIT_ATTR_ALLOW_CC_UNPROTECTED_ALLOC;
  return context().create_parent_domain(attributes, {*this, options.thread_domain, options.allocator});
}

}  // namespace verbsmith
