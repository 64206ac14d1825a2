// The attributes of a QP that follow from the terms of its connection.
#pragma once

#include "soft/engine/cm/handshake.hpp"

namespace verbsmith::soft::cm {

/// This side's view of the path to the peer.
struct PathTerms {
  ibv_ah_attr address;
  std::uint8_t mtu;          ///< an ibv_mtu
  std::uint8_t ack_timeout;  ///< as a QP's `timeout`
};

/// Fills in what takes a QP to `attributes.qp_state`, and returns the mask. Refuses what is not known yet.
int qp_attributes(const Handshake& handshake, const PathTerms& path, ibv_qp_type type,
                  ibv_qp_attr& attributes);

}  // namespace verbsmith::soft::cm
