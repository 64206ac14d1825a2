// Protection, parent, thread and XRC domains.
#pragma once

#include "soft/device/context.hpp"
#include "soft/device/queue_memory.hpp"

namespace verbsmith::soft {

struct ThreadDomain : ibv_td {
  std::shared_ptr<Context> owner;
  unsigned users = 0;
};

struct Domain final : Shareable {
  void revoke() noexcept override {
    quota = {};
    base = {};
    thread_domain = {};
  }

  /// Keys and queues go together if this is equal. A parent domain has that of its base.
  std::uint32_t protection = 0;
  Quota quota;
  Use<std::shared_ptr<Domain>> base;
  Use<ThreadDomain*> thread_domain;
};

using DomainUse = Use<std::shared_ptr<Domain>>;

/// One of the structs that name a domain: the first, or an import.
struct Pd : ibv_pd {
  /// Refuses null.
  static Pd& of(ibv_pd* pd) {
    if (pd == nullptr) refuse(EINVAL, "a protection domain is needed");
    return *static_cast<Pd*>(pd);
  }

  /// Refuses a domain that is gone.
  [[nodiscard]] DomainUse use() const {
    return DomainUse(owner->handles->find<Domain>(domain->handle, "protection domain"));
  }

  std::shared_ptr<Context> owner;
  std::shared_ptr<Domain> domain;
  Allocator allocator;
};

struct Xrcd : ibv_xrcd {
  /// Refuses null.
  static Xrcd& of(ibv_xrcd* xrcd) {
    if (xrcd == nullptr) refuse(EINVAL, "an XRC domain is needed");
    return *static_cast<Xrcd*>(xrcd);
  }

  std::shared_ptr<Context> owner;
  /// Shared by all opens of one file in this process.
  std::shared_ptr<const void> identity;
  unsigned users = 0;
};

}  // namespace verbsmith::soft
