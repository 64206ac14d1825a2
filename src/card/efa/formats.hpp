// The entries of EFA's queues, and the card's limits. rdma-core installs no header with these layouts: they
// are those of its providers/efa/efa_io_defs.h, and little-endian.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>

namespace verbsmith::card::efa {

static_assert(std::endian::native == std::endian::little);

// As UCX's mock of an EFA device has them, in contrib/ibmock/config.c.
inline constexpr std::uint32_t most_sends = 4096;
inline constexpr std::uint32_t most_receive_buffers = 32768;
inline constexpr std::uint32_t most_buffers_a_send = 2;
inline constexpr std::uint32_t most_buffers_a_receive = 3;
inline constexpr std::uint32_t most_inline_data = 32;
inline constexpr std::uint32_t longest_message = 8928;
inline constexpr std::uint32_t longest_transfer = 1U << 30;  ///< of a read or a write

inline constexpr std::uint32_t key_mask = 0xffffff;
/// In a completion, for a sender to which the receiver has no address handle.
inline constexpr std::uint16_t unknown_address = 0xffff;

enum class Operation : std::uint8_t { send, read, write };

/// The provider reports it as `vendor_err`.
enum class Status : std::uint8_t {
  ok,
  flushed,
  internal_error,
  unsupported_operation,
  invalid_address_handle,
  invalid_local_key,
  bad_length,
  remote_bad_address,
  remote_abort,
  remote_bad_qp,
  remote_not_ready,
  remote_bad_length,
  remote_bad_status,
  remote_unresponsive,
};

/// Begins each send. Buffers or inline data follow it, behind a remote buffer if it is a read or a write.
struct SendHeader {
  static constexpr std::uint16_t operation_mask = 0xf;
  static constexpr std::uint16_t has_immediate = 1 << 4;
  static constexpr std::uint16_t is_inline = 1 << 5;
  static constexpr std::uint16_t is_header = 1 << 7;
  static constexpr std::uint16_t phase = 1 << 8;
  static constexpr std::uint16_t is_first = 1 << 10;
  static constexpr std::uint16_t is_last = 1 << 11;
  static constexpr std::uint16_t wants_completion = 1 << 12;

  /// Asks for throughput, and changes no result.
  static constexpr std::uint16_t burst_hint = 1;

  std::uint16_t id;
  std::uint16_t control;
  std::uint16_t destination;
  std::uint16_t length;  ///< of the inline data, or the number of buffers
  std::uint32_t immediate;
  std::uint16_t address_handle;
  std::uint16_t hints;
  std::uint32_t queue_key;
  std::array<std::uint32_t, 3> reserved;
};
static_assert(sizeof(SendHeader) == 32);

struct SendBuffer {
  std::uint32_t length;
  std::uint32_t key;
  std::uint64_t address;
};

inline constexpr std::size_t short_send = 64;
/// Has room for the inline data of a write.
inline constexpr std::size_t long_send = 128;

/// A receive is one or more of these.
struct ReceiveBuffer {
  static constexpr std::uint32_t is_first = 1U << 30;
  static constexpr std::uint32_t is_last = 1U << 31;

  std::uint64_t address;
  std::uint16_t id;  ///< in the first
  std::uint16_t length;
  std::uint32_t key_and_flags;
};
static_assert(sizeof(ReceiveBuffer) == 16);

/// A CQ may have entries of only the first half.
struct CompletionEntry {
  static constexpr std::uint8_t phase = 1;
  static constexpr std::uint8_t of_send = 1 << 1;
  static constexpr std::uint8_t of_receive = 2 << 1;
  static constexpr std::uint8_t has_immediate = 1 << 3;

  static constexpr std::uint8_t flags_for(Operation operation) noexcept {
    return operation > Operation::write ? 0 : static_cast<unsigned>(operation) << 4;
  }

  std::uint16_t id;
  Status status;
  std::uint8_t flags;
  std::uint16_t qp_number;
  // The rest is for receives.
  std::uint16_t length;
  std::uint16_t address_handle;
  std::uint16_t source_qp;
  std::uint32_t immediate;
  /// The upper half of a write's length, or the GID of a sender that has an `unknown_address`.
  std::array<std::uint8_t, 16> more;
};
static_assert(sizeof(CompletionEntry) == 32);

/// A CQ's doorbell has this beside a count of the entries that have been taken.
inline constexpr std::uint32_t cq_arming = 1U << 31;

/// What the engine keeps as a request's id, and shows in its log: the entry's own, unless that has a fault.
struct RequestId {
  static RequestId of(std::uint64_t packed) noexcept { return std::bit_cast<RequestId>(packed); }
  [[nodiscard]] std::uint64_t packed() const noexcept { return std::bit_cast<std::uint64_t>(*this); }

  std::uint16_t id = 0;
  Status fault = Status::ok;
  std::uint8_t flags = 0;  ///< for the completion of an entry that has a fault
  std::uint32_t unused = 0;
};

}  // namespace verbsmith::card::efa
