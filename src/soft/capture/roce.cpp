// InfiniBand's transport headers, from the soft device's own.
#include "soft/capture/roce.hpp"

#include <endian.h>

#include <algorithm>
#include <cstring>

#include "soft/capture/roce_frame.hpp"
#include "soft/device/gid.hpp"
#include "soft/device/queue_pair.hpp"
#include "soft/device/route_header.hpp"

namespace verbsmith::soft {
namespace {

/// The lower five bits of an opcode. The forms of a send and of a write count on from the first.
enum Opcode : std::uint8_t {
  send_first = 0x00,
  write_first = 0x06,
  read_request = 0x0c,
  response_first = 0x0d,
  response_middle = 0x0e,
  response_last = 0x0f,
  response_only = 0x10,
  acknowledge = 0x11,
  atomic_acknowledge = 0x12,
  compare_swap = 0x13,
  fetch_add = 0x14,
  send_last_with_invalidate = 0x16,
  send_only_with_invalidate = 0x17,
  atomic_write = 0x1d,
};

constexpr std::uint8_t acknowledged_without_credits = 0x1f;

std::uint8_t opcode_base(Service service) {
  switch (service) {
    case Service::unreliable: return 0x20;
    case Service::datagram: return 0x60;
    case Service::extended_reliable: return 0xa0;
    default: return 0x00;
  }
}

/// Empty for an answer that InfiniBand does not have.
std::optional<std::uint8_t> syndrome_of(const Header& header) {
  switch (static_cast<Answer>(header.key)) {
    case Answer::acknowledged: return acknowledged_without_credits;
    case Answer::not_ready: return 0x20 | (header.immediate & 0x1fU);
    case Answer::out_of_sequence: return 0x60;
    case Answer::invalid_request: return 0x61;
    case Answer::access_error: return 0x62;
    case Answer::operation_error: return 0x63;
    default: return std::nullopt;
  }
}

/// For traffic that has only LIDs, and for that of a QP which has gone since.
Path loopback_path() {
  constexpr std::array<std::uint8_t, 4> address{127, 0, 0, 1};
  return {.source = ipv4_gid(address.data()), .destination = ipv4_gid(address.data()), .hop_limit = 64};
}

Path connected_path(const Qp* sender) {
  if (sender == nullptr || sender->attributes.ah_attr.is_global == 0) return loopback_path();
  const ibv_global_route& route = sender->attributes.ah_attr.grh;
  const auto& gids = sender->port().gids;
  if (route.sgid_index >= gids.size()) return loopback_path();
  return {.source = gids[route.sgid_index].gid,
          .destination = route.dgid,
          .flow_label = route.flow_label & 0xfffffU,
          .traffic_class = route.traffic_class,
          .hop_limit = route.hop_limit};
}

Path datagram_path(const Packet& packet) {
  if ((packet.header.flags & Header::with_route_header) == 0) return loopback_path();
  ibv_grh route{};
  std::memcpy(&route, packet.payload.data(), sizeof route);
  return read_route_header(route, true);
}

/// The part of a packet that goes in one frame.
struct Piece {
  Bytes payload;
  std::uint32_t psn;
  bool first = true;  ///< of its message
  bool last = true;
};

class Encoder {
 public:
  Encoder(const Packet& packet, const std::function<void(Bytes)>& handle)
      : header_(packet.header),
        payload_(packet.payload),
        handle_(handle),
        sender_(static_cast<const Qp*>(Node::get().endpoints().find(header_.source))),
        path_(header_.service == Service::datagram ? datagram_path(packet) : connected_path(sender_)) {}

  void encode() {
    if (header_.service == Service::datagram)
      return encode_message({payload_.subspan(route_header_size), header_.psn});
    switch (header_.operation) {
      case Operation::send:
      case Operation::write: return cut(header_.mtu, &Encoder::encode_message);
      case Operation::read_response:
        return cut(sender_ != nullptr ? sender_->attributes.path_mtu : IBV_MTU_4096,
                   &Encoder::encode_response);
      case Operation::read: return encode_with_target(read_request);
      case Operation::atomic_write: return encode_with_target(atomic_write);
      case Operation::compare_swap:
      case Operation::fetch_add: return encode_atomic();
      case Operation::atomic_response: return encode_atomic_response();
      case Operation::answer: return encode_answer();
      default: return;
    }
  }

 private:
  [[nodiscard]] bool has(std::uint8_t flag) const { return (header_.flags & flag) != 0; }

  void cut(unsigned mtu, void (Encoder::*encode_piece)(const Piece&)) {
    std::size_t done = 0;
    std::uint32_t psn = header_.psn;
    do {
      const std::size_t size = std::min(payload_.size() - done, std::size_t{1} << mtu_shift(mtu));
      const std::size_t offset = header_.offset + done;
      (this->*encode_piece)(
          {payload_.subspan(done, size), psn++, offset == 0, offset + size == header_.total});
      done += size;
    } while (done < payload_.size());
  }

  /// Writes up to the base transport header, and XRC's header behind it.
  void begin(std::uint8_t opcode, const Piece& piece) {
    const bool request = is_request(header_.operation);
    const bool reliable =
        header_.service == Service::reliable || header_.service == Service::extended_reliable;
    const std::uint32_t destination = is_multicast(path_.destination) ? multicast_qp : header_.destination;
    constexpr unsigned solicited = 0x80, migrated = 0x40, wants_acknowledgement = 0x80,
                       default_partition = 0xffff;
    frame_.begin(path_, header_.source, destination);
    frame_.put(opcode_base(header_.service) | opcode, 1);
    frame_.put(
        (request && piece.last && has(Header::solicited) ? solicited : 0) | migrated | padding(piece) << 4U,
        1);
    frame_.put(default_partition, 2);
    frame_.put(destination & 0xffffffU, 4);
    frame_.put(request && reliable && piece.last ? wants_acknowledgement : 0, 1);
    frame_.put(piece.psn, 3);
    if (request && header_.service == Service::extended_reliable) frame_.put(header_.srq & 0xffffffU, 4);
  }

  static unsigned padding(const Piece& piece) { return -piece.payload.size() % 4; }

  void finish(const Piece& piece) {
    frame_.put(piece.payload);
    frame_.put(0, padding(piece));
    handle_(frame_.finish());
  }

  /// A read that is asked for again starts where its response broke off.
  void put_target() {
    frame_.put(header_.address + header_.offset, 8);
    frame_.put(header_.key, 4);
    frame_.put(header_.total - header_.offset, 4);
  }

  /// The soft device counts no messages, so the sequence number behind the syndrome is 0.
  void put_syndrome(std::uint8_t syndrome) { frame_.put(std::uint32_t{syndrome} << 24U, 4); }

  void encode_message(const Piece& piece) {
    constexpr unsigned first = 0, middle = 1, last = 2, only = 4;
    const bool is_write = header_.operation == Operation::write;
    const bool immediate = piece.last && has(Header::with_immediate);
    const bool invalidates = piece.last && has(Header::with_invalidate);
    const unsigned form = piece.last ? (piece.first ? only : last) : (piece.first ? first : middle);
    if (invalidates) {
      begin(piece.first ? send_only_with_invalidate : send_last_with_invalidate, piece);
      frame_.put(header_.immediate, 4);
    } else {
      begin((is_write ? write_first : send_first) + form + (immediate ? 1 : 0), piece);
    }
    if (header_.service == Service::datagram)
      frame_.put(std::uint64_t{header_.key} << 32U | header_.source, 8);
    if (is_write && piece.first) put_target();
    if (immediate) frame_.put(be32toh(header_.immediate), 4);
    finish(piece);
  }

  void encode_response(const Piece& piece) {
    begin(piece.last ? (piece.first ? response_only : response_last)
                     : (piece.first ? response_first : response_middle),
          piece);
    if (piece.first || piece.last) put_syndrome(acknowledged_without_credits);
    finish(piece);
  }

  void encode_with_target(Opcode opcode) {
    const Piece piece{payload_, header_.psn};
    begin(opcode, piece);
    put_target();
    finish(piece);
  }

  void encode_atomic() {
    std::array<std::uint64_t, 2> operands{};
    std::memcpy(operands.data(), payload_.data(), sizeof operands);
    const bool adds = header_.operation == Operation::fetch_add;
    const Piece piece{{}, header_.psn};
    begin(adds ? fetch_add : compare_swap, piece);
    frame_.put(header_.address, 8);
    frame_.put(header_.key, 4);
    frame_.put(adds ? operands[0] : operands[1], 8);
    frame_.put(adds ? 0 : operands[0], 8);
    finish(piece);
  }

  void encode_atomic_response() {
    const Piece piece{{}, header_.psn};
    begin(atomic_acknowledge, piece);
    put_syndrome(acknowledged_without_credits);
    frame_.put(header_.address, 8);
    finish(piece);
  }

  /// Ours names the PSN that is expected next. So does InfiniBand's refusal, but not its acknowledgement.
  void encode_answer() {
    const std::optional<std::uint8_t> syndrome = syndrome_of(header_);
    if (!syndrome) return;
    const Piece piece{{}, syndrome == acknowledged_without_credits ? header_.psn - 1 : header_.psn};
    begin(acknowledge, piece);
    put_syndrome(*syndrome);
    finish(piece);
  }

  const Header& header_;
  Bytes payload_;
  const std::function<void(Bytes)>& handle_;
  const Qp* sender_;
  Path path_;
  RoceFrame frame_;
};

}  // namespace

void for_each_roce_frame(const Packet& packet, const std::function<void(Bytes)>& handle) {
  Encoder(packet, handle).encode();
}

}  // namespace verbsmith::soft
