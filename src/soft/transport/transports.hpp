// The transport of each type of QP.
#pragma once

#include "soft/device/queue_pair.hpp"

namespace verbsmith::soft {

/// The longest raw frame, jumbo frames included.
inline constexpr std::uint32_t max_frame_size = 9216;

std::unique_ptr<Transport> make_connected_transport(Qp& qp);  ///< RC, UC and XRC
std::unique_ptr<Transport> make_datagram_transport(Qp& qp);
std::unique_ptr<Transport> make_ethernet_transport(Qp& qp);

}  // namespace verbsmith::soft
