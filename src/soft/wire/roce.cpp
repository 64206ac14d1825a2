// InfiniBand's transport headers, from the soft device's own.
#include "soft/wire/roce.hpp"

#include <endian.h>

#include <algorithm>
#include <cstring>
#include <optional>

#include "soft/wire/gid.hpp"
#include "soft/wire/roce_frame.hpp"

namespace verbsmith::soft {
namespace {

/// The lower five bits of the BTH opcodes that rules::opcodes does not have.
enum BthOpcode : std::uint8_t {
  response_first = 0x0d,
  response_middle = 0x0e,
  response_last = 0x0f,
  response_only = 0x10,
  acknowledge = 0x11,
  atomic_acknowledge = 0x12,
  send_last_with_invalidate = 0x16,
  send_only_with_invalidate = 0x17,
};

constexpr std::uint8_t ack_without_credits = 0x1f;

std::uint8_t opcode_base(Service service) {
  switch (service) {
    case Service::unreliable: return 0x20;
    case Service::datagram: return 0x60;
    case Service::xrc: return 0xa0;
    default: return 0x00;
  }
}

/// Empty for a syndrome that InfiniBand does not have.
std::optional<std::uint8_t> syndrome_of(const Header& header) {
  switch (static_cast<Syndrome>(header.key)) {
    case Syndrome::ack: return ack_without_credits;
    case Syndrome::rnr_nak: return 0x20 | (header.immediate & 0x1fU);
    case Syndrome::sequence_error: return 0x60;
    case Syndrome::invalid_request: return 0x61;
    case Syndrome::access_error: return 0x62;
    case Syndrome::operation_error: return 0x63;
    default: return std::nullopt;
  }
}

Route datagram_route(const Header& header, Bytes payload) {
  if (!header.has(Header::with_route_header)) return loopback_route();
  ibv_grh route{};
  std::memcpy(&route, payload.data(), sizeof route);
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
  Encoder(const Header& header, Bytes payload, const RoceConnection& connection,
          const std::function<void(Bytes)>& handle)
      : header_(header),
        request_(request_info(header.type)),
        payload_(payload),
        handle_(handle),
        mtu_(connection.mtu),
        route_(header.service == Service::datagram ? datagram_route(header, payload) : connection.route) {}

  void encode() {
    if (header_.service == Service::datagram)
      return encode_message({payload_.subspan(route_header_size), header_.psn});
    switch (header_.type) {
      case PacketType::send:
      case PacketType::write: return cut(header_.mtu, &Encoder::encode_message);
      case PacketType::read:
      case PacketType::atomic_write: return encode_with_target();
      case PacketType::compare_swap:
      case PacketType::fetch_add: return encode_atomic();
      case PacketType::flush: return encode_flush();
      case PacketType::read_response: return cut(mtu_, &Encoder::encode_response);
      case PacketType::atomic_response: return encode_atomic_response();
      case PacketType::acknowledge: return encode_acknowledge();
      // Their formats on a wire are their makers' secrets.
      case PacketType::connect:
      case PacketType::masked_compare_swap:
      case PacketType::masked_fetch_add:
      case PacketType::none: return;
    }
  }

 private:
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
    const bool request = is_request(header_.type);
    const bool reliable = is_reliable(header_.service);
    const std::uint32_t destination = is_multicast(route_.destination) ? multicast_qp : header_.destination;
    constexpr unsigned solicited = 0x80, migrated = 0x40, ack_request = 0x80, default_partition = 0xffff;
    frame_.begin(route_, header_.source, destination);
    frame_.put(opcode_base(header_.service) | opcode, 1);
    frame_.put((request && piece.last && header_.has(Header::solicited) ? solicited : 0) | migrated |
                   padding(piece) << 4U,
               1);
    frame_.put(default_partition, 2);
    frame_.put(destination & 0xffffffU, 4);
    frame_.put(request && reliable && piece.last ? ack_request : 0, 1);
    frame_.put(piece.psn, 3);
    if (request && header_.service == Service::xrc) frame_.put(header_.srq & 0xffffffU, 4);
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
    const bool is_write = header_.type == PacketType::write;
    const bool immediate = piece.last && header_.has(Header::with_immediate);
    const bool invalidates = piece.last && header_.has(Header::with_invalidate);
    const unsigned form = piece.last ? (piece.first ? only : last) : (piece.first ? first : middle);
    if (invalidates) {
      begin(piece.first ? send_only_with_invalidate : send_last_with_invalidate, piece);
      frame_.put(header_.immediate, 4);
    } else {
      begin(request_.bth_opcode + form + (immediate ? 1 : 0), piece);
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
    if (piece.first || piece.last) put_syndrome(ack_without_credits);
    finish(piece);
  }

  void encode_with_target() {
    const Piece piece{payload_, header_.psn};
    begin(request_.bth_opcode, piece);
    put_target();
    finish(piece);
  }

  void encode_atomic() {
    std::array<std::uint64_t, 2> operands{};
    std::memcpy(operands.data(), payload_.data(), sizeof operands);
    const bool adds = header_.type == PacketType::fetch_add;
    const Piece piece{{}, header_.psn};
    begin(request_.bth_opcode, piece);
    frame_.put(header_.address, 8);
    frame_.put(header_.key, 4);
    frame_.put(adds ? operands[0] : operands[1], 8);
    frame_.put(adds ? 0 : operands[0], 8);
    finish(piece);
  }

  void encode_flush() {
    std::array<std::uint64_t, 2> operands{};
    std::memcpy(operands.data(), payload_.data(), sizeof operands);
    const Piece piece{{}, header_.psn};
    begin(request_.bth_opcode, piece);
    frame_.put(operands[1], 4);
    frame_.put(header_.address, 8);
    frame_.put(header_.key, 4);
    frame_.put(operands[0], 4);
    finish(piece);
  }

  void encode_atomic_response() {
    const Piece piece{{}, header_.psn};
    begin(atomic_acknowledge, piece);
    put_syndrome(ack_without_credits);
    frame_.put(header_.address, 8);
    finish(piece);
  }

  /// Ours names the PSN that is expected next. So does InfiniBand's NAK, but not its ACK.
  void encode_acknowledge() {
    const std::optional<std::uint8_t> syndrome = syndrome_of(header_);
    if (!syndrome) return;
    const Piece piece{{}, syndrome == ack_without_credits ? header_.psn - 1 : header_.psn};
    begin(acknowledge, piece);
    put_syndrome(*syndrome);
    finish(piece);
  }

  const Header& header_;
  const rules::Opcode& request_;
  Bytes payload_;
  const std::function<void(Bytes)>& handle_;
  ibv_mtu mtu_;
  Route route_;
  RoceFrame frame_;
};

}  // namespace

Route loopback_route() noexcept {
  constexpr std::array<std::uint8_t, 4> address{127, 0, 0, 1};
  return {.source = ipv4_gid(address.data()), .destination = ipv4_gid(address.data()), .hop_limit = 64};
}

void for_each_roce_frame(const Header& header, Bytes payload, const RoceConnection& connection,
                         const std::function<void(Bytes)>& handle) {
  Encoder(header, payload, connection, handle).encode();
}

}  // namespace verbsmith::soft
