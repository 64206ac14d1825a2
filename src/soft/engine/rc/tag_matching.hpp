// Finds the receive for a message that arrives at a tag-matching SRQ.
#pragma once

#include "soft/engine/rc/inbound.hpp"

namespace verbsmith::soft {

enum class TagMatch {
  claimed,             ///< `inbound` has a receive for the message
  rendezvous_started,  ///< the device fetches the data itself; nothing is left to deliver
  no_receive,
};

/// `packet` is the first of its message.
TagMatch match_tag(Qp& qp, Srq& srq, const Packet& packet, Inbound& inbound) noexcept;

}  // namespace verbsmith::soft
