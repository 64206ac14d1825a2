// The packets that engines send each other. A change that an older process would misread, here or in the
// layout of the shared-memory rings, needs a new `wire_version`. A new type of packet needs none: an older
// process drops it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "rules/opcodes.hpp"

namespace verbsmith::soft {

inline constexpr std::uint32_t wire_version = 1;

/// A multiple of every MTU, so that a fragment starts at a whole PSN.
inline constexpr std::uint32_t max_fragment = 32 * 1024;

/// The sizes of a single-copy transfer, whose receiver copies straight from the sender's memory.
inline constexpr std::uint32_t min_single_copy = 2 * max_fragment;
inline constexpr std::uint32_t max_single_copy = 32 * max_fragment;

/// Programs wait for a write by watching its last bytes, so this many land after the others.
inline constexpr std::size_t ordered_tail = 8;

// A QP or SRQ number has 24 bits: its engine's slot, then an index. Slot 0 would hold the management QPs
// and the last slot the multicast QP, so neither is used.
inline constexpr unsigned index_bits = 14;
inline constexpr std::uint32_t slot_count = 1U << (24 - index_bits);
inline constexpr std::uint32_t no_qp = 0;
inline constexpr std::uint32_t multicast_qp = 0xffffff;

constexpr std::uint32_t slot_of(std::uint32_t number) noexcept { return (number >> index_bits) % slot_count; }

inline constexpr std::uint32_t psn_mask = 0xffffff;
/// PSNs less than this far ahead are in the future; the others are in the past.
inline constexpr std::uint32_t psn_window = 1U << 23;

constexpr std::uint32_t psn_distance(std::uint32_t from, std::uint32_t to) noexcept {
  return (to - from) & psn_mask;
}

/// `mtu` is an ibv_mtu.
constexpr unsigned mtu_shift(unsigned mtu) noexcept { return 7 + mtu; }

/// How many PSNs `length` bytes take: as many as they would take packets on a wire.
constexpr std::uint32_t psn_count(std::uint32_t length, unsigned mtu) noexcept {
  return length == 0 ? 1 : ((length - 1) >> mtu_shift(mtu)) + 1;
}

using rules::is_request;
using rules::PacketType;
using rules::request_info;

/// A QP ignores packets of another service than its own.
enum class Service : std::uint8_t { reliable, xrc, unreliable, datagram, ethernet, dynamic };

constexpr bool is_reliable(Service service) noexcept {
  return service == Service::reliable || service == Service::xrc || service == Service::dynamic;
}

constexpr bool is_connectionless(Service service) noexcept {
  return service == Service::datagram || service == Service::ethernet;
}

/// What an ACK or a NAK says. Its PSN is the one that the responder expects next.
enum class Syndrome : std::uint32_t {
  ack,
  rnr_nak,
  /// Ours alone: follows an RNR NAK once a receive is posted, so that the requester need not sit out its
  /// timer.
  receive_posted,
  sequence_error,
  /// Ours alone: a single-copy payload could not be read. Sending the packet again costs no retry.
  resend,
  // These three are fatal to the QP.
  invalid_request,
  access_error,
  operation_error,
  /// Ours alone, and from no QP: the shared XRC QP was not known yet. It acknowledges nothing, and costs no
  /// retry.
  repeat_all,
};

constexpr bool is_fatal(Syndrome syndrome) noexcept {
  return syndrome >= Syndrome::invalid_request && syndrome != Syndrome::repeat_all;
}

struct Header {
  static constexpr std::uint8_t with_immediate = 1;
  static constexpr std::uint8_t with_invalidate = 2;
  static constexpr std::uint8_t solicited = 4;
  static constexpr std::uint8_t with_route_header = 8;
  static constexpr std::uint8_t checksums_good = 16;
  static constexpr std::uint8_t ack_request = 32;   ///< the requester's application is waiting for the ACK
  static constexpr std::uint8_t single_copy = 64;   ///< the payload stays in its sender's memory
  static constexpr std::uint8_t will_notify = 128;  ///< on an RNR NAK: `receive_posted` is sure to follow
  /// On an XRC request: all before it has been acknowledged, by other copies of the receive QP.
  static constexpr std::uint8_t resumes = will_notify;

  /// In place of an SRQ, on an RC or UC request.
  static constexpr std::uint32_t over_roce_v1 = ~0U;

  [[nodiscard]] constexpr bool has(std::uint8_t flag) const noexcept { return (flags & flag) != 0; }

  PacketType type;
  Service service;
  std::uint8_t flags;
  std::uint8_t mtu;
  std::uint32_t destination;
  std::uint32_t psn;
  std::uint32_t length;  ///< of this packet's payload
  std::uint32_t total;   ///< of the whole message
  std::uint32_t offset;  ///< of this packet in the message
  /// Or the key to invalidate, the RNR timer, the flow tag, a subscription's id, or the `max_dest_rd_atomic`
  /// of the QP that sends a response.
  std::uint32_t immediate;
  std::uint32_t key;      ///< the R_Key, the Q_Key, a Syndrome, or the LID of a DC initiator
  std::uint64_t address;  ///< or an atomic's result, a DC key, or a datagram's source LID and service level
  std::uint32_t source;
  std::uint32_t srq;  ///< or the id of a dynamic connection, or `over_roce_v1`
};

using Bytes = std::span<const std::byte>;

}  // namespace verbsmith::soft
