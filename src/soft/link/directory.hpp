// The multicast joins and flow rules of the whole fabric, so that a sender can tell who gets a copy.
#pragma once

#include <infiniband/verbs.h>

#include <vector>

#include "soft/ethernet/flow_rule.hpp"
#include "soft/link/link.hpp"

namespace verbsmith::soft {

/// Travels between nodes as it is.
struct Subscription {
  enum class Kind : std::uint32_t { group, flow };

  Kind kind{};
  std::uint32_t qp_number = 0;
  ibv_gid group{};
  FlowRule rule{};
};

class Directory {
 public:
  struct Entry {
    Subscription subscription;
    const Link* origin;  ///< null for this node's own
    std::uint32_t id;
  };

  /// Flow rules come in the order of their priority.
  [[nodiscard]] const std::vector<Entry>& entries() const noexcept { return entries_; }

  /// Asks the node behind `link` for its subscriptions, now and from now on, and tells it ours.
  void greet(Link& link);
  [[nodiscard]] bool awaits_welcome() const noexcept { return !unanswered_.empty(); }

  /// Returns an id for `unsubscribe`. The links need a flush afterwards.
  std::uint32_t subscribe(const Subscription& subscription);
  void unsubscribe(std::uint32_t id) noexcept;

  void receive(Link& link, const Packet& packet);
  void forget(const Link& link) noexcept;

 private:
  void add_reader(Link& link);
  void insert(const Entry& entry);

  std::vector<Entry> entries_;
  std::vector<Link*> readers_;
  std::vector<const Link*> unanswered_;
  std::uint32_t last_id_ = 0;
};

}  // namespace verbsmith::soft
