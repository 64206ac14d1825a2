// Fills the pointers of a creation struct. Python's copy of such a struct never holds any, so none can
// dangle.
#pragma once

#include <cerrno>
#include <cstdint>
#include <string>
#include <utility>

#include "verbsmith/completion_channel.hpp"
#include "verbsmith/protection_domain.hpp"

namespace verbsmith::python {

/// Gives the raw pointers of handles, and collects the handles as the parents of what is being created.
class Links {
 public:
  template <typename Handle>
  auto optional(const Handle* handle) {
    if (handle) parents_.emplace_back(*handle);
    return handle ? handle->native() : nullptr;
  }

  /// Providers follow these pointers without looking at them.
  template <typename Handle>
  auto needed_if(bool needed, const Handle* handle, const char* name) {
    if (needed && !handle)
      throw Error(EINVAL, std::string("these attributes need ") + name + ", but it is None");
    return optional(handle);
  }

  ibv_cq_init_attr_ex of_cq(ibv_cq_init_attr_ex attributes, const CompletionChannel* channel,
                            const ProtectionDomain* parent_domain) {
    attributes.channel = optional(channel);
    attributes.parent_domain =
        needed_if(attributes.comp_mask & IBV_CQ_INIT_ATTR_MASK_PD, parent_domain, "parent_domain");
    return attributes;
  }

  Parents take() { return std::move(parents_); }

 private:
  Parents parents_;
};

/// Implements `Resource._is_at_`.
template <typename Handle>
constexpr auto is_at = [](Handle& self, std::uintptr_t address) {
  return reinterpret_cast<std::uintptr_t>(self.native()) == address;
};

}  // namespace verbsmith::python
