// What nodes send each other. A change to anything here, or to the ring's layout, needs a new version.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace verbsmith::soft {

inline constexpr std::uint32_t wire_version = 1;

/// A multiple of every MTU, so that a fragment starts at a whole PSN.
inline constexpr std::uint32_t max_fragment = 32 * 1024;

/// Payloads from this size on are lent instead of copied into the ring, up to `max_loan` at a time.
inline constexpr std::uint32_t min_loan = 2 * max_fragment;
inline constexpr std::uint32_t max_loan = 32 * max_fragment;

/// Programs wait for a write by watching its last bytes, so this many land after the others.
inline constexpr std::size_t ordered_tail = 8;

/// True where the processor shows its stores to others in the order in which they were made.
#if defined(__x86_64__)
inline constexpr bool keeps_stores_in_order = true;
#else
inline constexpr bool keeps_stores_in_order = false;
#endif

// A QP or SRQ number has 24 bits: its node's slot, then an index. Slot 0 would hold the management QPs
// and the last slot the multicast QP, so neither is used.
inline constexpr unsigned index_bits = 14;
inline constexpr std::uint32_t node_slots = 1U << (24 - index_bits);
inline constexpr std::uint32_t multicast_qp = 0xffffff;

constexpr std::uint32_t slot_of(std::uint32_t number) noexcept { return (number >> index_bits) % node_slots; }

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

enum class Operation : std::uint8_t {
  // From a requester.
  send,
  write,
  read,
  compare_swap,
  fetch_add,
  atomic_write,
  // From a responder. The PSN of an answer is the one that the responder expects next.
  read_response,
  atomic_response,
  answer,
  // Between the directories of two nodes.
  hello,
  welcome,
  subscribe,
  unsubscribe,
};

constexpr bool is_request(Operation operation) noexcept { return operation <= Operation::atomic_write; }
constexpr bool asks_for_data(Operation operation) noexcept {
  return operation >= Operation::read && operation <= Operation::fetch_add;
}
constexpr bool is_for_directory(Operation operation) noexcept { return operation >= Operation::hello; }

/// A QP ignores packets of another service than its own.
enum class Service : std::uint8_t { reliable, extended_reliable, unreliable, datagram, ethernet };

constexpr bool is_reliable(Service service) noexcept {
  return service == Service::reliable || service == Service::extended_reliable;
}

enum class Answer : std::uint32_t {
  acknowledged,
  not_ready,
  /// Follows `not_ready` once a receive is posted, so that the requester need not sit out its timer.
  ready,
  out_of_sequence,
  /// A loan could not be read. Sending the packet again costs no retry.
  send_again,
  invalid_request,
  access_error,
  operation_error,
};

struct Header {
  static constexpr std::uint8_t with_immediate = 1;
  static constexpr std::uint8_t with_invalidate = 2;
  static constexpr std::uint8_t solicited = 4;
  static constexpr std::uint8_t with_route_header = 8;
  static constexpr std::uint8_t checksums_good = 16;
  static constexpr std::uint8_t wants_answer = 32;  ///< the requester's application is waiting for it
  static constexpr std::uint8_t lent = 64;          ///< the ring has a LoanNote in place of the payload
  static constexpr std::uint8_t will_tell = 128;    ///< with `not_ready`: `ready` is sure to follow

  /// A loan takes a fragment's room, which bounds how much can queue ahead of a small packet.
  [[nodiscard]] constexpr std::uint32_t room() const noexcept {
    return (flags & lent) != 0 ? max_fragment : length;
  }

  Operation operation;
  Service service;
  std::uint8_t flags;
  std::uint8_t mtu;
  std::uint32_t destination;
  std::uint32_t psn;
  std::uint32_t length;     ///< of this packet's payload
  std::uint32_t total;      ///< of the whole message
  std::uint32_t offset;     ///< of this packet in the message
  std::uint32_t immediate;  ///< or the key to invalidate, the RNR timer, the flow tag, a subscription's id
  std::uint32_t key;        ///< the R_Key, the Q_Key or an Answer
  std::uint64_t address;    ///< or an atomic's result, or a datagram's source LID and service level
  std::uint32_t source;
  std::uint32_t srq;
};

using Bytes = std::span<const std::byte>;

}  // namespace verbsmith::soft
