// The one table of send-queue opcodes: which QPs have each, what it puts on the wire, and how it completes.
// The library, the soft device's transports, its fault rules and its capture all read it.
#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <cstdint>

#include "verbsmith/newer_verbs.hpp"

namespace verbsmith::rules {

/// The values travel between processes. 9 to 12, and 128, are taken by messages of the fabric itself.
enum class PacketType : std::uint8_t {
  send,
  write,
  read,
  compare_swap,
  fetch_add,
  atomic_write,
  read_response,
  atomic_response,
  acknowledge,  ///< an ACK or a NAK
  flush = 13,
  connect,  ///< of DC and SRD
  masked_compare_swap,
  masked_fetch_add,
  none = 0xff,
};

struct Opcode {
  /// What fault rules and completion counters count it as.
  enum class Kind : std::uint8_t { send, write, read, atomic, local, other };
  /// What its SGEs are for.
  enum class List : std::uint8_t { none, gather, scatter };
  /// What it has beside its SGEs and a remote address. `operands` are its packet's whole payload. Those from
  /// `operands` on are rare, and a post tests for all of them at once.
  enum class Extra : std::uint8_t {
    none,
    immediate,
    key_to_invalidate,
    operands,
    masked_operands,
    window,
    tso_header
  };

  /// A flag that the remote QP and region must both have.
  struct Right {
    unsigned flag = 0;
    const char* name = "";
  };

  [[nodiscard]] constexpr bool is_for(ibv_qp_type type) const noexcept {
    return static_cast<unsigned>(type) < 32 && (qp_types >> static_cast<unsigned>(type) & 1U) != 0;
  }
  /// True if a response completes it, and not an ACK. It then counts against `max_rd_atomic`.
  [[nodiscard]] constexpr bool has_response() const noexcept { return response != PacketType::none; }
  /// True for a send or a write, whose payload may have any length.
  [[nodiscard]] constexpr bool is_message() const noexcept { return packet <= PacketType::write; }

  unsigned value = 0;  ///< an ibv_wr_opcode
  const char* name = "unknown";
  std::uint32_t send_ops_flag = 0;
  unsigned completion = IBV_WC_SEND;  ///< an ibv_wc_opcode
  std::uint32_t qp_types = 0;         ///< a bit for each ibv_qp_type
  Kind kind = Kind::other;
  List list = List::none;
  Extra extra = Extra::none;
  bool is_one_word = false;  ///< its SGEs must add up to 8 bytes
  PacketType packet = PacketType::none;
  PacketType response = PacketType::none;
  std::uint8_t bth_opcode = 0;  ///< in InfiniBand's base transport header: of its first packet, on RC
  Right right{};
};

/// Only a card's own queues can hold these. The values are those of the kernel's verbs.
inline constexpr unsigned masked_compare_swap = 12;
inline constexpr unsigned masked_fetch_add = 13;

namespace detail {

constexpr auto make_opcode_table() {
  using Kind = Opcode::Kind;
  using List = Opcode::List;
  using Extra = Opcode::Extra;
  using Packet = PacketType;
  constexpr std::uint32_t reliable = 1U << IBV_QPT_RC | 1U << IBV_QPT_XRC_SEND;
  constexpr std::uint32_t connected = reliable | 1U << IBV_QPT_UC;
  constexpr std::uint32_t ud = 1U << IBV_QPT_UD;
  constexpr std::uint32_t raw = 1U << IBV_QPT_RAW_PACKET;
  constexpr Opcode::Right write{IBV_ACCESS_REMOTE_WRITE, "IBV_ACCESS_REMOTE_WRITE"};
  constexpr Opcode::Right read{IBV_ACCESS_REMOTE_READ, "IBV_ACCESS_REMOTE_READ"};
  constexpr Opcode::Right atomic{IBV_ACCESS_REMOTE_ATOMIC, "IBV_ACCESS_REMOTE_ATOMIC"};

#define VERBSMITH_NAMES(NAME) .value = IBV_WR_##NAME, .name = #NAME, .send_ops_flag = IBV_QP_EX_WITH_##NAME
  // clang-format off
  constexpr Opcode rows[] = {
    {VERBSMITH_NAMES(RDMA_WRITE), .completion = IBV_WC_RDMA_WRITE, .qp_types = connected,
     .kind = Kind::write, .list = List::gather, .packet = Packet::write, .bth_opcode = 0x06, .right = write},
    {VERBSMITH_NAMES(RDMA_WRITE_WITH_IMM), .completion = IBV_WC_RDMA_WRITE, .qp_types = connected,
     .kind = Kind::write, .list = List::gather, .extra = Extra::immediate, .packet = Packet::write,
     .bth_opcode = 0x06, .right = write},
    {VERBSMITH_NAMES(SEND), .completion = IBV_WC_SEND, .qp_types = connected | ud | raw,
     .kind = Kind::send, .list = List::gather, .packet = Packet::send},
    {VERBSMITH_NAMES(SEND_WITH_IMM), .completion = IBV_WC_SEND, .qp_types = connected | ud,
     .kind = Kind::send, .list = List::gather, .extra = Extra::immediate, .packet = Packet::send},
    {VERBSMITH_NAMES(RDMA_READ), .completion = IBV_WC_RDMA_READ, .qp_types = reliable,
     .kind = Kind::read, .list = List::scatter, .packet = Packet::read, .response = Packet::read_response,
     .bth_opcode = 0x0c, .right = read},
    {VERBSMITH_NAMES(ATOMIC_CMP_AND_SWP), .completion = IBV_WC_COMP_SWAP, .qp_types = reliable,
     .kind = Kind::atomic, .list = List::scatter, .extra = Extra::operands, .is_one_word = true,
     .packet = Packet::compare_swap, .response = Packet::atomic_response, .bth_opcode = 0x13, .right = atomic},
    {VERBSMITH_NAMES(ATOMIC_FETCH_AND_ADD), .completion = IBV_WC_FETCH_ADD, .qp_types = reliable,
     .kind = Kind::atomic, .list = List::scatter, .extra = Extra::operands, .is_one_word = true,
     .packet = Packet::fetch_add, .response = Packet::atomic_response, .bth_opcode = 0x14, .right = atomic},
    {VERBSMITH_NAMES(LOCAL_INV), .completion = IBV_WC_LOCAL_INV, .qp_types = connected,
     .kind = Kind::local, .extra = Extra::key_to_invalidate},
    {VERBSMITH_NAMES(BIND_MW), .completion = IBV_WC_BIND_MW, .qp_types = connected,
     .kind = Kind::local, .extra = Extra::window},
    {VERBSMITH_NAMES(SEND_WITH_INV), .completion = IBV_WC_SEND, .qp_types = connected,
     .kind = Kind::send, .list = List::gather, .extra = Extra::key_to_invalidate, .packet = Packet::send},
    {VERBSMITH_NAMES(TSO), .completion = IBV_WC_TSO, .qp_types = ud | raw,
     .kind = Kind::send, .list = List::gather, .extra = Extra::tso_header, .packet = Packet::send},
    {.value = IBV_WR_DRIVER1, .name = "DRIVER1", .completion = IBV_WC_DRIVER1, .kind = Kind::local},
    {.value = masked_compare_swap, .name = "MASKED_CMP_AND_SWP", .completion = IBV_WC_COMP_SWAP,
     .kind = Kind::atomic, .list = List::scatter, .extra = Extra::masked_operands,
     .packet = Packet::masked_compare_swap, .response = Packet::atomic_response, .right = atomic},
    {.value = masked_fetch_add, .name = "MASKED_FETCH_AND_ADD", .completion = IBV_WC_FETCH_ADD,
     .kind = Kind::atomic, .list = List::scatter, .extra = Extra::masked_operands,
     .packet = Packet::masked_fetch_add, .response = Packet::atomic_response, .right = atomic},
    // Its operands are a length, and the placement and selectivity as in InfiniBand's FETH.
    {.value = newer::IBV_WR_FLUSH, .name = "FLUSH", .send_ops_flag = newer::IBV_QP_EX_WITH_FLUSH,
     .completion = newer::IBV_WC_FLUSH, .qp_types = reliable, .extra = Extra::operands, .packet = Packet::flush,
     .response = Packet::read_response, .bth_opcode = 0x1c,
     .right = {newer::IBV_ACCESS_FLUSH_GLOBAL, "IBV_ACCESS_FLUSH_GLOBAL"}},
    {VERBSMITH_NAMES(ATOMIC_WRITE), .completion = IBV_WC_ATOMIC_WRITE, .qp_types = reliable,
     .kind = Kind::write, .list = List::gather, .is_one_word = true, .packet = Packet::atomic_write,
     .bth_opcode = 0x1d, .right = write},
  };
  // clang-format on
#undef VERBSMITH_NAMES

  // The last row stands for every unknown opcode. No QP has it.
  std::array<Opcode, IBV_WR_ATOMIC_WRITE + 2> table{};
  for (const Opcode& row : rows) table.at(row.value) = row;
  return table;
}

}  // namespace detail

/// Indexed by ibv_wr_opcode.
inline constexpr auto opcodes = detail::make_opcode_table();
inline constexpr std::uint8_t unknown_opcode = opcodes.size() - 1;

constexpr const Opcode& opcode_info(unsigned opcode) noexcept {
  return opcodes[opcode < unknown_opcode ? opcode : unknown_opcode];
}

constexpr bool supports_opcode(ibv_qp_type type, ibv_wr_opcode opcode) noexcept {
  return opcode_info(opcode).is_for(type);
}

/// For each value of a PacketType, the first opcode that sends it.
inline constexpr auto opcode_of_packet = [] {
  std::array<std::uint8_t, 256> first{};
  first.fill(unknown_opcode);
  for (std::uint8_t opcode = unknown_opcode; opcode-- != 0;) {
    const PacketType packet = opcodes.at(opcode).packet;
    if (packet != PacketType::none) first.at(static_cast<std::uint8_t>(packet)) = opcode;
  }
  return first;
}();

constexpr bool is_request(PacketType type) noexcept {
  return opcode_of_packet[static_cast<std::uint8_t>(type)] != unknown_opcode;
}

/// What a responder knows of a request. Immediate data and keys to invalidate are flags of the packet.
constexpr const Opcode& request_info(PacketType type) noexcept {
  return opcodes[opcode_of_packet[static_cast<std::uint8_t>(type)]];
}

}  // namespace verbsmith::rules
