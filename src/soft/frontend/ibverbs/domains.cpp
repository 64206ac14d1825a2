// Protection, parent and thread domains.
#include "soft/frontend/ibverbs/call.hpp"
#include "soft/frontend/ibverbs/operations.hpp"
#include "soft/soft.hpp"

namespace verbsmith::soft {
namespace {

struct TdHandle : ibv_td {
  Owner owner;
  ThreadDomain domain;
};

PdHandle* make_pd_handle(const Owner& owner, std::shared_ptr<Domain> domain) {
  return new PdHandle{{&owner->context, domain->handle()}, owner, std::move(domain), {}};
}

ibv_pd* alloc_parent_domain(ibv_context* context, ibv_parent_domain_init_attr* attributes) {
  return pointer_result({"ibv_alloc_parent_domain", context}, [&]() -> ibv_pd* {
    // The last only permits unprotected memory, of which this device needs none.
    constexpr std::uint32_t known = IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS |
                                    IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT |
                                    newer::IBV_PARENT_DOMAIN_INIT_ATTR_ALLOW_CC_UNPROTECTED_ALLOC;
    refuse_unknown(attributes->comp_mask, known, "comp_mask");
    const bool allocates = (attributes->comp_mask & IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS) != 0;
    if (allocates && (attributes->alloc == nullptr || attributes->free == nullptr)) {
      refuse(EINVAL, "a parent domain with allocators needs both alloc and free");
    }
    const ControlGuard guard;
    const PdHandle& base = PdHandle::of(attributes->pd);
    ContextHandle::of(context).check_owns(base.context, Domain::kind);
    if (attributes->td != nullptr)
      ContextHandle::of(context).check_owns(attributes->td->context, "thread domain");
    const Owner owner = ContextHandle::of(context).share();
    ThreadDomain* threads =
        attributes->td != nullptr ? &static_cast<TdHandle*>(attributes->td)->domain : nullptr;
    PdHandle* parent = make_pd_handle(owner, Domain::allocate_parent(owner->target, *base.domain, threads));
    if (allocates) {
      const bool has_context = (attributes->comp_mask & IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT) != 0;
      parent->allocator = {parent, has_context ? attributes->pd_context : nullptr, attributes->alloc,
                           attributes->free};
    }
    return parent;
  });
}

ibv_td* alloc_td(ibv_context* context, ibv_td_init_attr* attributes) {
  return pointer_result({"ibv_alloc_td", context}, [&]() -> ibv_td* {
    refuse_unknown(attributes->comp_mask, 0, "comp_mask");
    const ControlGuard guard;
    return new TdHandle{{context}, ContextHandle::of(context).share(), {}};
  });
}

int dealloc_td(ibv_td* td) {
  return errno_result(Call::teardown("ibv_dealloc_td", td), [&] {
    const ControlGuard guard;
    auto* handle = static_cast<TdHandle*>(td);
    handle->domain.refuse_if_used("thread domain");
    delete handle;
  });
}

}  // namespace

void offer_domains(verbs_context& table) {
  table.alloc_parent_domain = alloc_parent_domain;
  table.alloc_td = alloc_td;
  table.dealloc_td = dealloc_td;
  offer_xrc_domains(table);
}

ibv_pd* verbs::alloc_pd(ibv_context* context) {
  return pointer_result({"ibv_alloc_pd", context}, [&]() -> ibv_pd* {
    const ControlGuard guard;
    const Owner owner = ContextHandle::of(context).share();
    return make_pd_handle(owner, Domain::allocate(owner->target));
  });
}

int verbs::dealloc_pd(ibv_pd* pd) {
  return errno_result(Call::teardown("ibv_dealloc_pd", pd), [&] {
    const ControlGuard guard;
    PdHandle& named = PdHandle::of(pd);
    named.owner->target.destroy(*named.domain, Domain::kind);
    delete &named;
  });
}

ibv_pd* verbs::import_pd(ibv_context* context, std::uint32_t handle) {
  return pointer_result({"ibv_import_pd", context}, [&]() -> ibv_pd* {
    const ControlGuard guard;
    const Owner owner = ContextHandle::of(context).share();
    return make_pd_handle(owner, owner->target.find<Domain>(handle, Domain::kind));
  });
}

void verbs::unimport_pd(ibv_pd* pd) {
  errno_result(Call::teardown("ibv_unimport_pd", pd), [&] {
    const ControlGuard guard;
    delete static_cast<PdHandle*>(pd);
  });
}

}  // namespace verbsmith::soft
