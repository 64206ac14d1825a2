// The way to one QP number: by hand within the node, by a ring to another, or nowhere.
#pragma once

#include <algorithm>

#include "soft/link/node.hpp"

namespace verbsmith::soft {

/// Good for one turn. To send: `admit`, fill `buffer`, then `send`.
class Outlet {
 public:
  Outlet(Node& node, std::uint32_t destination) noexcept
      : node_(node),
        destination_(destination),
        local_(node.is_own(destination)),
        link_(local_ ? nullptr : node.route(destination)) {}

  /// True if a payload need not be in `buffer`, so that it can be handed over in place.
  [[nodiscard]] bool takes_any_memory() const noexcept { return !writes_to_ring(); }

  /// False if `sender` must wait; its `transmit` is called when it can go on.
  [[nodiscard]] bool admit(Endpoint& sender, std::uint32_t length) noexcept {
    if (Disturbance* faults = node_.disturbance(); faults != nullptr && !faults->admit(sender, destination_))
      return false;
    if (link_ == nullptr) return true;
    if (length == max_fragment && link_->has_had_enough() && node_.will_return()) {
      link_->put_off(sender);
    } else if (link_->admit(sender, length)) {
      return true;
    }
    node_.keep_ticking();
    return false;
  }

  /// The same for an unreliable service, whose packets are lost if the peer has long stopped reading.
  [[nodiscard]] bool admit_unreliable(Endpoint& sender, std::uint32_t length) noexcept {
    if (link_ != nullptr && link_->stalled()) link_ = nullptr;
    return admit(sender, length);
  }

  [[nodiscard]] std::byte* buffer(std::uint32_t length) noexcept {
    return writes_to_ring() ? link_->payload(length) : node_.scratch();
  }

  /// Within the node the receiver runs before this returns, so the sender's state must be up to date.
  void send(const Header& header, const std::byte* payload) noexcept {
    if (writes_to_ring()) {
      link_->commit(header);
      node_.queue_flush(*link_);
    } else if (node_.diverts()) {
      node_.divert({header, {payload, header.length}});
    } else if (local_) {
      node_.deliver({header, {payload, header.length}});
    }
  }

  /// Sends a header alone, without `admit`.
  void post(const Header& header) noexcept {
    if (!writes_to_ring()) return send(header, nullptr);
    link_->post(header);
    node_.queue_flush(*link_);
  }

  /// Sends a plain acknowledgement; see Link::acknowledge.
  void acknowledge(const Header& answer, bool wanted) noexcept {
    if (!writes_to_ring()) return send(answer, nullptr);
    link_->acknowledge(answer, wanted);
    node_.queue_flush(*link_);
  }

  /// How much of `available` bytes in one piece could be lent, with `rest` left of the message; or 0.
  [[nodiscard]] std::uint32_t loan_size(std::uint32_t available, std::uint32_t rest) const noexcept {
    const std::uint32_t size = std::min(available, max_loan);
    if (size < min_loan || !writes_to_ring() || !link_->may_lend()) return 0;
    // Two cores that copy through the ring, one behind the other, are faster than the kernel's one copy.
    if (node_.has_time_to_copy(*link_)) return 0;
    return size == rest ? size : size - size % max_fragment;
  }

  [[nodiscard]] Link* link() const noexcept { return link_; }

 private:
  [[nodiscard]] bool writes_to_ring() const noexcept { return link_ != nullptr && !node_.diverts(); }

  Node& node_;
  std::uint32_t destination_;
  bool local_;
  Link* link_;
};

}  // namespace verbsmith::soft
