// What moves the data of a QP. Each type of QP has its own, in a folder beside this file.
#pragma once

#include <infiniband/verbs.h>

#include <memory>

#include "soft/engine/path.hpp"

namespace verbsmith::soft {

class Qp;

class Transport {
 public:
  virtual ~Transport() = default;

  /// Packets come only in the states that receive. This may run inside the sender's `transmit`, so it must
  /// queue any request of its own with the scheduler, and any ACK unless the packet allows otherwise.
  virtual void receive(const Packet& packet) noexcept = 0;
  /// Sends all that can be sent now.
  virtual void transmit() noexcept = 0;
  /// Sends the ACK or NAK that Qp::queue_ack asked for.
  virtual void acknowledge() noexcept {}

  virtual void begin_receiving() noexcept {}  ///< on the way from INIT to RTR
  virtual void begin_sending() noexcept {}    ///< on the way from RTR or SQE to RTS

  /// Lets a DC stream that has failed send again. False if it has not failed.
  virtual bool reset_stream(std::uint16_t /*stream*/) noexcept { return false; }

  /// Abandons all work, and flushes a receive that is being filled.
  virtual void halt() noexcept = 0;

  /// True while a request has begun but is not complete.
  [[nodiscard]] virtual bool is_sending() const noexcept = 0;

  /// Writes what changes with traffic, for `ibv_query_qp`.
  virtual void report(ibv_qp_attr& /*attributes*/) const noexcept {}
};

/// The longest raw frame, jumbo frames included.
inline constexpr std::uint32_t max_frame_size = 9216;
/// The longest rendezvous request of tag matching, which the device's own send slots must be able to send
/// back.
inline constexpr std::uint32_t max_rendezvous_header = 64;

std::unique_ptr<Transport> make_connected_transport(Qp& qp);  ///< RC, UC and XRC
std::unique_ptr<Transport> make_dynamic_transport(Qp& qp);    ///< DC and SRD
std::unique_ptr<Transport> make_datagram_transport(Qp& qp);
std::unique_ptr<Transport> make_ethernet_transport(Qp& qp);

}  // namespace verbsmith::soft
