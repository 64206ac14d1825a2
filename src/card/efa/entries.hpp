// Reads the entries that the application has posted. These functions touch nothing but their arguments.
#pragma once

#include <infiniband/verbs.h>

#include <string>

#include "card/card.hpp"
#include "card/efa/formats.hpp"

namespace verbsmith::card::efa {

/// What is wrong with an entry, if anything.
struct Fault {
  explicit operator bool() const noexcept { return status != Status::ok; }

  Status status = Status::ok;
  const char* reason = "";
};

/// A copy of all that a send's entry says, since its place in the ring may be used again before it completes.
struct Send {
  [[nodiscard]] bool has(std::uint16_t flag) const noexcept { return (header.control & flag) != 0; }
  [[nodiscard]] Operation operation() const noexcept {
    return static_cast<Operation>(header.control & SendHeader::operation_mask);
  }
  /// For the log.
  [[nodiscard]] std::string describe() const;

  SendHeader header{};
  Fault fault;
  SendBuffer remote{};
  std::uint32_t buffer_count = 0;
  std::array<ibv_sge, most_buffers_a_send> buffers{};
  std::array<std::byte, most_inline_data> inline_data{};
};

struct SendLimits {
  bool has_rdma = false;
  std::uint32_t message_size = longest_message;
};

/// `entry` has `short_send` or `long_send` bytes.
Send read_send(Bytes entry, const SendLimits& limits) noexcept;

struct PostedReceive {
  std::uint16_t id = 0;
  Fault fault;
  std::uint32_t buffer_count = 0;  ///< that it takes of the ring, even if it has a fault
  std::array<ibv_sge, most_buffers_a_receive> buffers{};
};

/// Reads the receive at `position` of a ring whose size is a power of two. The doorbell counts `available`
/// buffers from there, and at least one.
PostedReceive read_receive(Bytes ring, std::uint32_t position, std::uint32_t available) noexcept;

}  // namespace verbsmith::card::efa
