#include "card/efa/entries.hpp"

#include <algorithm>
#include <cstring>

namespace verbsmith::card::efa {
namespace {

template <typename Part>
Part take_part(Bytes& rest) noexcept {
  Part part{};
  std::memcpy(&part, rest.data(), sizeof part);
  rest = rest.subspan(sizeof part);
  return part;
}

// The phase is not checked: libefa keeps it when a reset takes the ring back to its start.
Fault check_header(const Send& send, const SendLimits& limits) noexcept {
  using Flags = SendHeader;
  constexpr unsigned needed = Flags::is_header | Flags::is_first | Flags::is_last;
  constexpr unsigned known = needed | Flags::operation_mask | Flags::has_immediate | Flags::is_inline |
                             Flags::phase | Flags::wants_completion;
  const SendHeader& header = send.header;
  if ((header.control & needed) != needed)
    return {Status::internal_error, "it is not marked as a header that is both first and last"};
  if ((header.control & ~known) != 0 || (header.hints & ~Flags::burst_hint) != 0 ||
      header.reserved != decltype(header.reserved){})
    return {Status::internal_error, "a reserved field is not zero"};
  if (send.operation() > Operation::write)
    return {Status::unsupported_operation, "there is no such operation"};
  if (send.operation() != Operation::send && !limits.has_rdma)
    return {Status::unsupported_operation, "only SRD has reads and writes"};
  if (send.operation() == Operation::read && send.has(Flags::has_immediate | Flags::is_inline))
    return {Status::unsupported_operation, "a read has neither immediate nor inline data"};
  return {};
}

Fault read_payload(Send& send, Bytes rest, const SendLimits& limits) noexcept {
  const bool is_rdma = send.operation() != Operation::send;
  if (is_rdma) send.remote = take_part<SendBuffer>(rest);
  std::uint64_t length = 0;
  if (send.has(SendHeader::is_inline)) {
    length = send.header.length;
    if (length > std::min(rest.size(), send.inline_data.size()))
      return {Status::bad_length, "its inline data does not fit"};
    std::memcpy(send.inline_data.data(), rest.data(), length);
  } else {
    if (send.header.length > (is_rdma ? 1 : most_buffers_a_send))
      return {Status::internal_error, "it has too many buffers"};
    while (send.buffer_count < send.header.length) {
      const auto buffer = take_part<SendBuffer>(rest);
      if (buffer.key > key_mask) return {Status::invalid_local_key, "a local key has more than 24 bits"};
      send.buffers[send.buffer_count++] = {buffer.address, buffer.length, buffer.key};
      length += buffer.length;
    }
  }
  if (length > (is_rdma ? longest_transfer : limits.message_size))
    return {Status::bad_length, is_rdma ? "it is longer than max_rdma_size" : "it is longer than max_msg_sz"};
  if (is_rdma && length != send.remote.length)
    return {Status::bad_length, "its local and its remote length differ"};
  return {};
}

}  // namespace

std::string Send::describe() const {
  constexpr std::array names{"send", "read", "write"};
  const auto code = static_cast<std::size_t>(operation());
  return support::format("request {} ({}, control {:#06x}, {} {}, to QP {:#x} at address handle {})",
                         header.id, code < names.size() ? names[code] : support::format("operation {}", code),
                         header.control, header.length,
                         has(SendHeader::is_inline) ? "bytes inline" : "buffers", header.destination,
                         header.address_handle);
}

Send read_send(Bytes entry, const SendLimits& limits) noexcept {
  Send send{.header = take_part<SendHeader>(entry)};
  send.fault = check_header(send, limits);
  if (!send.fault) send.fault = read_payload(send, entry, limits);
  return send;
}

PostedReceive read_receive(Bytes ring, std::uint32_t position, std::uint32_t available) noexcept {
  constexpr std::uint32_t known = key_mask | ReceiveBuffer::is_first | ReceiveBuffer::is_last;
  PostedReceive receive;
  const auto fail = [&](const char* reason) {
    if (!receive.fault) receive.fault = {Status::internal_error, reason};
  };
  while (receive.buffer_count < available) {
    const std::uint32_t index = receive.buffer_count;
    Bytes place = ring.subspan((position + index) * sizeof(ReceiveBuffer) % ring.size());
    const auto buffer = take_part<ReceiveBuffer>(place);
    const bool is_first = (buffer.key_and_flags & ReceiveBuffer::is_first) != 0;
    if (is_first && index != 0) break;
    ++receive.buffer_count;
    if (index == 0) receive.id = buffer.id;
    if (index == 0 && !is_first) fail("its first buffer is not marked as that");
    if ((buffer.key_and_flags & ~known) != 0) fail("a reserved field is not zero");
    if (index < receive.buffers.size()) {
      receive.buffers[index] = {buffer.address, buffer.length, buffer.key_and_flags & key_mask};
    } else {
      fail("it has too many buffers");
    }
    if ((buffer.key_and_flags & ReceiveBuffer::is_last) != 0) return receive;
  }
  fail("none of its buffers is marked as the last");
  return receive;
}

}  // namespace verbsmith::card::efa
