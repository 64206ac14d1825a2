// Carrying out the requests that reach a responder in sequence.
#include <atomic>

#include "soft/engine/diagnosis.hpp"
#include "soft/engine/rc/responder.hpp"
#include "soft/engine/rc/tag_matching.hpp"

namespace verbsmith::soft {
namespace {

bool is_last(const Header& header) noexcept { return header.offset + header.length == header.total; }

/// Returns what the word held.
template <typename Word>
Word apply_masked(PacketType type, std::byte* place, const MaskedOperands& operands) noexcept {
  const auto [operand, swap, mask, swap_mask] = operands;
  const auto result_of = [&](std::uint64_t old) {
    // A field's top bit is added apart from the others, so that it carries nothing on.
    if (type == PacketType::masked_fetch_add)
      return ((old & ~mask) + (operand & ~mask)) ^ ((old ^ operand) & mask);
    return static_cast<Word>((old ^ operand) & mask) != 0 ? old : (old & ~swap_mask) | (swap & swap_mask);
  };
  const std::atomic_ref word(*reinterpret_cast<Word*>(place));
  Word original = word.load();
  while (!word.compare_exchange_weak(original, static_cast<Word>(result_of(original)))) {
  }
  return original;
}

// Earlier writes are in memory already, so a flush only orders them before its response. The device has no
// persistent memory.
Syndrome execute_flush(const Packet& packet, const Qp& qp, const MemoryAccess& memory,
                       Responses& responses) noexcept {
  const Header& header = packet.header;
  std::array<std::uint64_t, 2> operands{};
  if (header.length != sizeof operands || header.total != 0 || !responses.make_room())
    return Syndrome::invalid_request;
  std::memcpy(operands.data(), packet.payload.data(), sizeof operands);
  const auto [length, options] = operands;
  const std::uint64_t placement = options & 0xf;
  const std::uint64_t selectivity = options >> 4;
  const unsigned right = request_info(header.type).right.flag;
  if ((qp.attributes().qp_access_flags & right) == 0 || placement == 0 || selectivity > newer::IBV_FLUSH_MR)
    return Syndrome::invalid_request;
  const Region* region = memory.remote_region(header.key, qp.number());
  if (region == nullptr || placement != newer::IBV_FLUSH_GLOBAL) return Syndrome::access_error;
  const bool is_whole = selectivity == newer::IBV_FLUSH_MR;
  if (!memory.remote(header.key, qp.number(), right, is_whole ? region->start() : header.address,
                     is_whole ? 0 : length))
    return Syndrome::access_error;
  std::atomic_thread_fence(std::memory_order_seq_cst);
  responses.add_read(header, memory.protection());
  return Syndrome::ack;
}

}  // namespace

std::optional<Responder::Target> Responder::target_of(const Header& header) const noexcept {
  if (service_ != Service::xrc) return Target{qp_.srq(), qp_.memory_access()};
  Srq* srq = qp_.engine().xrc_srqs().find(header.srq);
  if (srq == nullptr || srq->xrc_domain() != qp_.xrc_domain()) return std::nullopt;
  return Target{srq, srq->queue().memory_access()};
}

// The whole message is checked at each packet, so that a bad one changes nothing.
Extent Responder::remote_extent(const Header& header, const Target& target, unsigned right) const noexcept {
  const Extent extent = target.memory.remote(header.key, qp_.number(), right, header.address, header.total);
  if (extent.mapping != nullptr && qp_.engine().checker() != nullptr) [[unlikely]] {
    qp_.engine().checker()->on_remote_access(qp_, header.source, extent, header.total);
  }
  return extent;
}

Syndrome Responder::execute(const Packet& packet) noexcept {
  const auto target = target_of(packet.header);
  if (!target) return Syndrome::invalid_request;
  switch (packet.header.type) {
    case PacketType::send: return execute_send(packet, *target);
    case PacketType::write: return execute_write(packet, *target);
    case PacketType::read: return execute_read(packet.header, *target);
    case PacketType::compare_swap:
    case PacketType::fetch_add:
    case PacketType::atomic_write: return execute_atomic(packet, *target);
    case PacketType::masked_compare_swap:
    case PacketType::masked_fetch_add: return execute_masked_atomic(packet, *target);
    case PacketType::flush: return execute_flush(packet, qp_, target->memory, responses_);
    // No `default`, so that the compiler asks for a case for each new type.
    case PacketType::read_response:
    case PacketType::atomic_response:
    case PacketType::acknowledge:
    case PacketType::connect:
    case PacketType::none: break;
  }
  return Syndrome::invalid_request;
}

Syndrome Responder::execute_send(const Packet& packet, const Target& target) noexcept {
  const Header& header = packet.header;
  if (header.offset == 0) {
    if (target.srq != nullptr && target.srq->tags() != nullptr && !inbound_.is_claimed()) [[unlikely]] {
      const auto match = match_tag(qp_, *target.srq, packet, inbound_);
      if (packet.is_lost()) return Syndrome::resend;
      if (match == TagMatch::no_receive) return wait_for_receive(target);
      if (match == TagMatch::rendezvous_started) return Syndrome::ack;
    } else if (!inbound_.claim(qp_, target.srq)) {
      return wait_for_receive(target);
    }
    if (!inbound_.can_hold(header.total))
      return fail_receive(header, IBV_WC_LOC_LEN_ERR, Syndrome::invalid_request);
  }
  if (!inbound_.is_claimed()) return Syndrome::invalid_request;
  if (!inbound_.stage(qp_, packet) && !inbound_.fill(packet)) {
    return packet.is_lost() ? Syndrome::resend
                            : fail_receive(header, IBV_WC_LOC_PROT_ERR, Syndrome::operation_error);
  }
  if (!is_last(header)) return Syndrome::ack;

  if (header.has(Header::with_invalidate) &&
      (target.memory.remote_region(header.immediate, qp_.number()) == nullptr ||
       !target.memory.invalidate_window(header.immediate))) {
    // The message has arrived, so this is the receiver's failure alone: class J of the specification.
    log_remote_access(qp_, header, target.memory);
    inbound_.fail(qp_, IBV_WC_REM_INV_REQ_ERR);
    qp_.enter_error();
    return Syndrome::ack;
  }
  inbound_.complete(qp_, header);
  return Syndrome::ack;
}

Syndrome Responder::execute_write(const Packet& packet, const Target& target) noexcept {
  const Header& header = packet.header;
  if (!allows(IBV_ACCESS_REMOTE_WRITE)) return Syndrome::invalid_request;
  // A write of no bytes needs no key.
  Extent extent;
  if (header.total != 0) {
    extent = remote_extent(header, target, IBV_ACCESS_REMOTE_WRITE);
    if (!extent) return Syndrome::access_error;
    extent.data += header.offset;
  }
  const bool completes = is_last(header) && header.has(Header::with_immediate);
  if (completes && !inbound_.claim(qp_, target.srq)) return wait_for_receive(target);
  if (extent && !write_in_order(extent, packet.payload, packet.remote)) {
    return packet.is_lost() ? Syndrome::resend : Syndrome::access_error;
  }
  if (completes) inbound_.complete(qp_, header);
  return Syndrome::ack;
}

Syndrome Responder::execute_read(const Header& header, const Target& target) noexcept {
  if (!allows(IBV_ACCESS_REMOTE_READ) || !responses_.make_room()) return Syndrome::invalid_request;
  if (header.total != 0 && !remote_extent(header, target, IBV_ACCESS_REMOTE_READ))
    return Syndrome::access_error;
  responses_.add_read(header, target.memory.protection());
  return Syndrome::ack;
}

Syndrome Responder::execute_atomic(const Packet& packet, const Target& target) noexcept {
  const Header& header = packet.header;
  const bool is_write = header.type == PacketType::atomic_write;
  const unsigned right = request_info(header.type).right.flag;
  std::array<std::uint64_t, 2> operands{};
  constexpr std::uint32_t size = sizeof(std::uint64_t);
  if (!allows(right) || header.total != size || header.address % size != 0 ||
      header.length != (is_write ? size : sizeof operands) || (!is_write && !responses_.make_room())) {
    return Syndrome::invalid_request;
  }
  if (!is_write && qp_.device().limits().atomic_cap == IBV_ATOMIC_NONE) return Syndrome::invalid_request;
  std::memcpy(operands.data(), packet.payload.data(), header.length);

  const Extent extent = remote_extent(header, target, right);
  std::byte* place = extent ? word_of(extent, size) : nullptr;
  if (place == nullptr) return Syndrome::access_error;
  if (reinterpret_cast<std::uintptr_t>(place) % size != 0) return Syndrome::invalid_request;

  const std::atomic_ref word(*reinterpret_cast<std::uint64_t*>(place));
  std::uint64_t original = operands[0];
  if (is_write) {
    word.store(operands[0], std::memory_order_release);
    return Syndrome::ack;
  }
  if (header.type == PacketType::fetch_add) {
    original = word.fetch_add(operands[0]);
  } else {
    word.compare_exchange_strong(original, operands[1]);
  }
  responses_.add_atomic(header.psn, original);
  return Syndrome::ack;
}

Syndrome Responder::execute_masked_atomic(const Packet& packet, const Target& target) noexcept {
  const Header& header = packet.header;
  const std::uint32_t size = header.total;
  MaskedOperands operands{};
  if (!allows(IBV_ACCESS_REMOTE_ATOMIC) || (size != sizeof(std::uint32_t) && size != sizeof(std::uint64_t)) ||
      header.address % size != 0 || header.length != sizeof operands || !responses_.make_room() ||
      qp_.device().limits().atomic_cap == IBV_ATOMIC_NONE) {
    return Syndrome::invalid_request;
  }
  std::memcpy(operands.data(), packet.payload.data(), sizeof operands);
  const Extent extent = remote_extent(header, target, IBV_ACCESS_REMOTE_ATOMIC);
  std::byte* place = extent ? word_of(extent, size) : nullptr;
  if (place == nullptr) return Syndrome::access_error;
  if (reinterpret_cast<std::uintptr_t>(place) % size != 0) return Syndrome::invalid_request;
  responses_.add_atomic(header.psn, size == sizeof(std::uint32_t)
                                        ? apply_masked<std::uint32_t>(header.type, place, operands)
                                        : apply_masked<std::uint64_t>(header.type, place, operands));
  return Syndrome::ack;
}

}  // namespace verbsmith::soft
