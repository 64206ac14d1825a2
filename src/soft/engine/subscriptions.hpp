// The multicast joins and flow rules of the whole fabric, so that a sender can tell who gets a copy.
#pragma once

#include <infiniband/verbs.h>

#include <algorithm>
#include <vector>

#include "soft/wire/ethernet/flow_rule.hpp"

namespace verbsmith::soft {

/// Travels between engines as it is.
struct Subscription {
  enum class Kind : std::uint32_t { group, flow };

  Kind kind{};
  std::uint32_t qp_number = 0;
  ibv_gid group{};
  FlowRule rule{};
};

class Subscriptions {
 public:
  struct Entry {
    [[nodiscard]] bool is_own() const noexcept { return origin == nullptr; }

    Subscription subscription;
    const void* origin;  ///< the fabric's connection to the engine that has it
    std::uint32_t id;    ///< unique for each origin
  };

  /// Flow rules come in the order of their priority.
  [[nodiscard]] const std::vector<Entry>& entries() const noexcept { return entries_; }

  void add(const Entry& entry) {
    const auto priority = [](const Entry& other) { return other.subscription.rule.priority; };
    entries_.insert(std::ranges::upper_bound(entries_, priority(entry), {}, priority), entry);
  }

  void remove(const void* origin, std::uint32_t id) noexcept {
    std::erase_if(entries_, [&](const Entry& entry) { return entry.origin == origin && entry.id == id; });
  }

  void remove_all_of(const void* origin) noexcept {
    std::erase_if(entries_, [&](const Entry& entry) { return entry.origin == origin; });
  }

  void clear() noexcept { entries_.clear(); }

 private:
  std::vector<Entry> entries_;
};

}  // namespace verbsmith::soft
