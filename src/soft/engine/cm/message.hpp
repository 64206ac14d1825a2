// What two connection managers say to each other, over a socket of the connection's own.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "soft/engine/cm/address.hpp"

namespace verbsmith::soft::cm {

/// The room that InfiniBand's messages leave for private data. Receivers always see all of it.
namespace private_room {
constexpr std::uint8_t request = 56;
constexpr std::uint8_t reply = 196;
constexpr std::uint8_t reject = 148;
constexpr std::uint8_t datagram_request = 180;
constexpr std::uint8_t datagram_reply = 136;
}  // namespace private_room

using PrivateData = std::array<std::uint8_t, private_room::reply>;

/// The status of a REJECTED event and, for datagram services, of an UNREACHABLE one.
enum class Reason : std::uint8_t {
  unanswered = 0,  ///< a port is down or the hosts are partitioned, so that on a wire nothing would come back
  datagram_unsupported = 1,
  datagram_rejected = 2,
  no_listener = 8,
  wrong_transport = 9,
  consumer = 28,
  vendor_option = 35,
};

/// One side's terms for a connection.
struct Offer {
  std::uint32_t qp_num = 0;
  std::uint32_t psn = 0;  ///< of this side's first request
  std::uint32_t ece_vendor = 0;
  std::uint32_t ece_options = 0;
  std::uint8_t qp_type = 0;
  std::uint8_t mtu = 0;
  std::uint8_t responder_resources = 0;
  std::uint8_t initiator_depth = 0;
  std::uint8_t flow_control = 0;
  std::uint8_t retry_count = 0;
  std::uint8_t rnr_retry_count = 0;  ///< for the other side's QP
  std::uint8_t srq = 0;
};

struct Message {
  static constexpr std::uint16_t current_version = 1;
  enum class Kind : std::uint8_t {
    request,
    reply,
    ready,
    reject,
    disconnect,
    // The rest are for the hosts of the handshakes.
    /// Comes before a request or a reply to another host. Its `source` has the sender's GID, its LID for a
    /// port, and its host's id for a scope.
    port,
    cut,  ///< by a rule of the sender's own
    healed,
    partitioned,  ///< by the fabric, whose healing holds for both sides
  };

  std::uint16_t version = current_version;
  Kind kind = Kind::request;
  Reason reason = Reason::consumer;
  Offer offer;
  Address source;
  Address destination;
  PrivateData private_data{};
};

/// A request's path, which serves the way back too. It lies behind the room for the request's private data,
/// where a release that knows nothing of it leaves zeros, so that the two still connect.
struct RequestPath {
  static constexpr std::size_t offset = private_room::datagram_request;

  static std::optional<RequestPath> of(const Message& request) noexcept {
    const PrivateData& data = request.private_data;
    return data[offset] != 0 ? std::optional(RequestPath{data[offset + 1], data[offset + 2]}) : std::nullopt;
  }
  void add_to(Message& request) const noexcept {
    request.private_data[offset] = 1;
    request.private_data[offset + 1] = traffic_class;
    request.private_data[offset + 2] = packet_life_time;
  }

  std::uint8_t traffic_class;
  std::uint8_t packet_life_time;
};

}  // namespace verbsmith::soft::cm
