// Finds the receive for a message that arrives at a tag-matching SRQ.
#pragma once

#include "soft/transport/inbound.hpp"

namespace verbsmith::soft {

/// The longest rendezvous request, which the device's own send slots must be able to send back.
inline constexpr std::uint32_t max_rendezvous_header = 64;

enum class TagMatch {
  claimed,             ///< `inbound` has a receive for the message
  rendezvous_started,  ///< the device fetches the data itself; nothing is left to deliver
  not_ready,
};

/// `packet` is the first of its message.
TagMatch match_tag(Qp& qp, Srq& srq, const Packet& packet, Inbound& inbound) noexcept;

}  // namespace verbsmith::soft
