// Protection, parent and thread domains.
#pragma once

#include "soft/engine/context.hpp"

namespace verbsmith::soft {

/// A promise that lets a device drop locks. This one makes no use of it.
class ThreadDomain : public Usable {};

class Domain;
using DomainUse = Use<std::shared_ptr<Domain>>;

class Domain final : public Shareable {
 public:
  static constexpr const char* kind = "protection domain";

  static std::shared_ptr<Domain> allocate(Context& context) {
    auto domain = std::make_shared<Domain>();
    domain->quota_ = context.device().claim(Device::Resource::pd);
    context.add(domain);
    domain->protection_ = domain->handle();
    return domain;
  }

  /// `thread_domain` may be null.
  static std::shared_ptr<Domain> allocate_parent(Context& context, const Domain& base,
                                                 ThreadDomain* thread_domain) {
    auto parent = std::make_shared<Domain>();
    parent->base_ = base.use(context);
    parent->thread_domain_ = Use(thread_domain);
    parent->protection_ = base.protection_;
    context.add(parent);
    return parent;
  }

  /// Refuses a domain that is gone, or that is another context's.
  [[nodiscard]] DomainUse use(const Context& context) const {
    return DomainUse(context.find<Domain>(handle(), kind));
  }

  /// Keys and queues go together if this is equal. A parent domain has that of its base.
  [[nodiscard]] std::uint32_t protection() const noexcept { return protection_; }
  [[nodiscard]] bool is_parent() const noexcept { return static_cast<bool>(base_); }

 private:
  void revoke() noexcept override {
    quota_ = {};
    base_ = {};
    thread_domain_ = {};
  }

  std::uint32_t protection_ = 0;
  Quota quota_;
  DomainUse base_;
  Use<ThreadDomain*> thread_domain_;
};

}  // namespace verbsmith::soft
