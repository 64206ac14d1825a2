// Protection, parent, thread and XRC domains.
#include <fcntl.h>
#include <sys/stat.h>

#include <map>

#include "soft/device/domain.hpp"
#include "soft/fault/call.hpp"
#include "soft/soft.hpp"
#include "soft/verbs/operations.hpp"

namespace verbsmith::soft {
namespace {

std::unique_ptr<Pd> name_domain(ibv_context* context, std::shared_ptr<Domain> domain) {
  const auto handle = domain->handle;
  return std::make_unique<Pd>(Pd{{context, handle}, Context::of(context).share(), std::move(domain), {}});
}

std::unique_ptr<Pd> make_domain(ibv_context* context, Quota quota) {
  auto pd = name_domain(context, std::make_shared<Domain>());
  pd->domain->quota = std::move(quota);
  pd->owner->handles->add(pd->domain);
  pd->domain->protection = pd->handle = pd->domain->handle;
  return pd;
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
    const ControlTurn turn;
    const Pd& base = Pd::of(attributes->pd);
    Context::of(context).check_owns(base.context, "protection domain");
    if (attributes->td != nullptr) Context::of(context).check_owns(attributes->td->context, "thread domain");
    auto base_use = base.use();

    auto parent = make_domain(context, {});
    parent->domain->protection = base.domain->protection;
    parent->domain->base = std::move(base_use);
    parent->domain->thread_domain = Use(static_cast<ThreadDomain*>(attributes->td));
    if (allocates) {
      const bool has_context = (attributes->comp_mask & IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT) != 0;
      parent->allocator = {parent.get(), has_context ? attributes->pd_context : nullptr, attributes->alloc,
                           attributes->free};
    }
    return parent.release();
  });
}

// A thread domain is a promise that lets a device drop locks. This one keeps its lock.
ibv_td* alloc_td(ibv_context* context, ibv_td_init_attr* attributes) {
  return pointer_result({"ibv_alloc_td", context}, [&]() -> ibv_td* {
    refuse_unknown(attributes->comp_mask, 0, "comp_mask");
    const ControlTurn turn;
    return new ThreadDomain{{context}, Context::of(context).share()};
  });
}

int dealloc_td(ibv_td* td) {
  return errno_result(Call::teardown("ibv_dealloc_td", td), [&] {
    const ControlTurn turn;
    auto* domain = static_cast<ThreadDomain*>(td);
    refuse_if_used(domain->users, "thread domain");
    delete domain;
  });
}

std::shared_ptr<const void> identity_of_file(const Device& device, int descriptor, int flags) {
  using Key = std::tuple<int, dev_t, ino_t>;
  static auto& known = *new std::map<Key, std::weak_ptr<const void>>;
  struct stat status{};
  if (::fstat(descriptor, &status) != 0)
    refuse(EBADF, "{} is not an open file for an XRC domain", descriptor);
  std::erase_if(known, [](const auto& entry) { return entry.second.expired(); });
  auto& entry = known[{device.index, status.st_dev, status.st_ino}];
  auto identity = entry.lock();
  if (identity && (flags & O_EXCL) != 0)
    refuse(EINVAL, "the file has an XRC domain already, and O_EXCL is set");
  if (!identity && (flags & O_CREAT) == 0) {
    refuse(EAGAIN,
           "the file has no XRC domain in this process, and O_CREAT is not set; the soft device does "
           "not share one between processes");
  }
  if (!identity) entry = identity = std::make_shared<char>();
  return identity;
}

ibv_xrcd* open_xrcd(ibv_context* context, ibv_xrcd_init_attr* attributes) {
  return pointer_result({"ibv_open_xrcd", context}, [&]() -> ibv_xrcd* {
    const Device& device = Context::of(context).device;
    device.require(device.has(IBV_DEVICE_XRC), "XRC");
    constexpr std::uint32_t fields = IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS;
    refuse_unknown(attributes->comp_mask, fields, "comp_mask");
    if (attributes->comp_mask != fields) refuse(EINVAL, "comp_mask must have both the FD and the OFLAGS bit");
    const ControlTurn turn;
    auto identity = attributes->fd == -1 ? std::make_shared<char>()
                                         : identity_of_file(device, attributes->fd, attributes->oflags);
    return new Xrcd{{context}, Context::of(context).share(), std::move(identity)};
  });
}

int close_xrcd(ibv_xrcd* xrcd) {
  return errno_result(Call::teardown("ibv_close_xrcd", xrcd), [&] {
    const ControlTurn turn;
    refuse_if_used(Xrcd::of(xrcd).users, "XRC domain");
    delete &Xrcd::of(xrcd);
  });
}

}  // namespace

void offer_domains(verbs_context& table) {
  table.alloc_parent_domain = alloc_parent_domain;
  table.alloc_td = alloc_td;
  table.dealloc_td = dealloc_td;
  table.open_xrcd = open_xrcd;
  table.close_xrcd = close_xrcd;
}

ibv_pd* verbs::alloc_pd(ibv_context* context) {
  return pointer_result({"ibv_alloc_pd", context}, [&]() -> ibv_pd* {
    const ControlTurn turn;
    Device& device = Context::of(context).device;
    return make_domain(context, claim(device.pds, device.limits().max_pd, "max_pd")).release();
  });
}

int verbs::dealloc_pd(ibv_pd* pd) {
  return errno_result(Call::teardown("ibv_dealloc_pd", pd), [&] {
    const ControlTurn turn;
    Pd& named = Pd::of(pd);
    named.owner->handles->destroy(*named.domain, "protection domain");
    delete &named;
  });
}

ibv_pd* verbs::import_pd(ibv_context* context, std::uint32_t handle) {
  return pointer_result({"ibv_import_pd", context}, [&]() -> ibv_pd* {
    const ControlTurn turn;
    return name_domain(context, Context::of(context).handles->find<Domain>(handle, "protection domain"))
        .release();
  });
}

void verbs::unimport_pd(ibv_pd* pd) {
  errno_result(Call::teardown("ibv_unimport_pd", pd), [&] {
    const ControlTurn turn;
    delete static_cast<Pd*>(pd);
  });
}

}  // namespace verbsmith::soft
