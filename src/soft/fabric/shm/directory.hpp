// Keeps the engine's tables of subscriptions and shared QPs in step with those of the other processes.
#pragma once

#include <vector>

#include "soft/engine/shared_qps.hpp"
#include "soft/engine/subscriptions.hpp"
#include "soft/fabric/shm/link.hpp"

namespace verbsmith::soft {

/// What it posts on a link needs a flush afterwards.
class Directory {
 public:
  // Its messages take the values that rules::PacketType leaves free.
  static constexpr PacketType hello{9}, welcome{10}, subscribe{11}, unsubscribe{12}, shared_qp{0x80};

  static constexpr bool handles(PacketType type) noexcept {
    return (type >= hello && type <= unsubscribe) || type == shared_qp;
  }

  Directory(Subscriptions& table, SharedQps& shared_qps) noexcept : table_(table), shared_qps_(shared_qps) {}

  /// Asks the process behind `link` for its subscriptions, now and from now on, and tells it ours.
  void greet(Link& link);
  [[nodiscard]] bool awaits_welcome() const noexcept { return !unanswered_.empty(); }

  void announce(const Subscriptions::Entry& entry) noexcept;
  void announce(const SharedQpNotice& notice) noexcept;
  void withdraw(std::uint32_t id) noexcept;

  void receive(Link& link, const Packet& packet);
  void forget(const Link& link) noexcept;

 private:
  void add_reader(Link& link);

  Subscriptions& table_;
  SharedQps& shared_qps_;
  std::vector<Link*> readers_;
  std::vector<const Link*> unanswered_;
};

}  // namespace verbsmith::soft
