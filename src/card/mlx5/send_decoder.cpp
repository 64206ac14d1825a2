#include "card/mlx5/send_decoder.hpp"

#include "soft/engine/routes.hpp"

namespace verbsmith::card::mlx5 {
namespace {

using rules::Opcode;

constexpr std::uint32_t number_mask = 0xffffff;

unsigned engine_opcode(std::uint8_t opcode) {
  switch (opcode) {
    case MLX5_OPCODE_SEND: return IBV_WR_SEND;
    case MLX5_OPCODE_SEND_IMM: return IBV_WR_SEND_WITH_IMM;
    case MLX5_OPCODE_SEND_INVAL: return IBV_WR_SEND_WITH_INV;
    case MLX5_OPCODE_RDMA_WRITE: return IBV_WR_RDMA_WRITE;
    case MLX5_OPCODE_RDMA_WRITE_IMM: return IBV_WR_RDMA_WRITE_WITH_IMM;
    case MLX5_OPCODE_RDMA_READ: return IBV_WR_RDMA_READ;
    case MLX5_OPCODE_ATOMIC_CS: return IBV_WR_ATOMIC_CMP_AND_SWP;
    case MLX5_OPCODE_ATOMIC_FA: return IBV_WR_ATOMIC_FETCH_AND_ADD;
    case MLX5_OPCODE_ATOMIC_MASKED_CS: return rules::masked_compare_swap;
    case MLX5_OPCODE_ATOMIC_MASKED_FA: return rules::masked_fetch_add;
    case MLX5_OPCODE_TSO: return IBV_WR_TSO;
    case MLX5_OPCODE_NOP:
    case MLX5_OPCODE_UMR:
    case MLX5_OPCODE_MMO: return IBV_WR_DRIVER1;
    default: reject("the card does not have that opcode");
  }
}

void check_opcode(const Qp& qp, const Wqe& wqe, const Opcode& info) {
  const bool is_masked = info.extra == Opcode::Extra::masked_operands;
  const Opcode& like = is_masked ? rules::opcode_info(IBV_WR_ATOMIC_FETCH_AND_ADD) : info;
  const bool has_opcode = info.value == IBV_WR_TSO
                              ? qp.max_tso_header() != 0
                              : like.is_for(qp.type() == IBV_QPT_DRIVER ? IBV_QPT_RC : qp.type());
  if (!has_opcode) reject("this QP, of type {}, does not have that opcode", rules::qp_type_name(qp.type()));
  if (info.kind == Opcode::Kind::atomic && qp.device().limits().atomic_cap == IBV_ATOMIC_NONE)
    reject("the device has no atomics");
  if (wqe.modifier() != 0 && !is_masked) reject("the card knows no modifier of that opcode");
}

template <typename Word>
MaskedOperands masked_operands(Wqe& wqe, bool adds) {
  const auto word = [](Word value) -> std::uint64_t {
    return sizeof value == sizeof(std::uint32_t) ? be32toh(value) : be64toh(value);
  };
  const auto words = wqe.take<std::array<Word, 4>>("operands", (adds ? 2 : 4) * sizeof(Word));
  // To add, and the boundaries of the fields. Or else to swap and to compare, and a mask for each.
  if (adds) return {word(words[0]), 0, word(words[1]), 0};
  return {word(words[1]), word(words[0]), word(words[3]), word(words[2])};
}

/// Returns the size of the word.
std::uint32_t read_operands(Wqe& wqe, DecodedRequest& request) {
  const unsigned opcode = request.work.opcode;
  if (request.work.info().extra == Opcode::Extra::operands) {
    const auto operands = wqe.take<mlx5_wqe_atomic_seg>("operands");
    request.work.operands = {be64toh(operands.swap_add), 0};
    if (opcode == IBV_WR_ATOMIC_CMP_AND_SWP)
      request.work.operands = {be64toh(operands.compare), be64toh(operands.swap_add)};
    return sizeof(std::uint64_t);
  }
  constexpr std::uint8_t on_four_bytes = 8;
  constexpr std::uint8_t on_eight_bytes = 9;
  const bool adds = opcode == rules::masked_fetch_add;
  if (wqe.modifier() != on_four_bytes && wqe.modifier() != on_eight_bytes)
    reject("a masked atomic needs the modifier 8, for 4 bytes, or 9, for 8");
  const bool is_short = wqe.modifier() == on_four_bytes;
  request.masked_operands =
      is_short ? masked_operands<std::uint32_t>(wqe, adds) : masked_operands<std::uint64_t>(wqe, adds);
  return is_short ? sizeof(std::uint32_t) : sizeof(std::uint64_t);
}

}  // namespace

void SendDecoder::decode(const Qp& qp, Wqe& wqe, DecodedRequest& request) {
  WorkRequest& work = request.work;
  if (wqe.size() == 0) reject("its size is 0");
  work.opcode = engine_opcode(wqe.opcode());
  if (work.opcode == IBV_WR_DRIVER1) return;
  const Opcode& info = work.info();
  check_opcode(qp, wqe, info);
  work.immediate =
      info.extra == Opcode::Extra::key_to_invalidate ? be32toh(wqe.control().imm) : wqe.control().imm;

  count_ = 0;
  if (qp.type() == IBV_QPT_XRC_SEND)
    work.remote_number = be32toh(wqe.take<__be32>("XRC segment")) & number_mask;
  if (qp.type() == IBV_QPT_UD || qp.type() == IBV_QPT_DRIVER) read_address(qp, wqe, request);
  if (qp.type() == IBV_QPT_RAW_PACKET) read_ethernet(qp, wqe, work);
  if (info.kind != Opcode::Kind::send) {
    const auto remote = wqe.take<mlx5_wqe_raddr_seg>("remote address");
    work.remote_address = be64toh(remote.raddr);
    work.remote_key = be32toh(remote.rkey);
  }
  const std::uint32_t word_size = info.kind == Opcode::Kind::atomic ? read_operands(wqe, request) : 0;
  read_data(qp, wqe, work);
  work.entries = std::span(entries_).first(count_);
  if (word_size != 0 && total_length(work.entries) != word_size) {
    throw BadEntry{IBV_WC_LOC_LEN_ERR, support::format("its data segments have {} bytes, and the atomic {}",
                                                       total_length(work.entries), word_size)};
  }
}

void SendDecoder::read_address(const Qp& qp, Wqe& wqe, DecodedRequest& request) {
  const bool is_long =
      (be32toh(wqe.peek<mlx5_wqe_av>("address vector", Wqe::unit).dqp_dct) & MLX5_EXTENDED_UD_AV) != 0;
  const auto vector = wqe.take<mlx5_wqe_av>("address vector", is_long ? sizeof(mlx5_wqe_av) : Wqe::unit);
  request.work.remote_number = request.peer.number = be32toh(vector.dqp_dct) & number_mask;
  request.peer.route = route_of(qp, vector);
  request.peer.key = be64toh(vector.key.dc_key);
  if (qp.type() == IBV_QPT_UD) request.work.remote_key = be32toh(vector.key.qkey.qkey);
}

// A card sends to any address, so one that leads nowhere is no error here.
const Route& SendDecoder::route_of(const Qp& qp, const mlx5_wqe_av& vector) {
  constexpr std::size_t most_routes = 1 << 12;
  Address key{};
  std::memcpy(key.data(), &vector.stat_rate_sl, key.size());
  if (const auto known = routes_.find(key); known != routes_.end()) return known->second;

  const bool is_ethernet = qp.port().is_ethernet();
  const std::uint32_t word = be32toh(vector.grh_gid_fl);
  ibv_ah_attr address{.grh = {.flow_label = word & flow_label_mask,
                              .sgid_index = static_cast<std::uint8_t>(word >> 20),
                              .hop_limit = vector.hop_limit,
                              .traffic_class = vector.tclass},
                      // On RoCE, that field has the UDP source port.
                      .dlid = is_ethernet ? std::uint16_t{0} : be16toh(vector.rlid),
                      .sl = static_cast<std::uint8_t>((vector.stat_rate_sl & 0xf) >> (is_ethernet ? 1 : 0)),
                      .is_global = is_ethernet || (word >> 30 & 1) != 0,
                      .port_num = static_cast<std::uint8_t>(&qp.port() - qp.device().ports().data() + 1)};
  std::memcpy(address.grh.dgid.raw, vector.rgid, sizeof vector.rgid);
  Route route{};
  if (errno_result("a WQE's address vector", [&] { route = resolve_route(qp.device(), address); }) != 0)
    return dead_route_ = {.destination = address.grh.dgid, .ethernet = is_ethernet, .is_dead = true};
  if (routes_.size() == most_routes) routes_.clear();
  return routes_[key] = route;
}

void SendDecoder::read_ethernet(const Qp& qp, Wqe& wqe, WorkRequest& work) {
  constexpr std::size_t header_offset = offsetof(mlx5_wqe_eth_seg, inline_hdr_start);
  const auto segment = wqe.peek<mlx5_wqe_eth_seg>("Ethernet segment", Wqe::unit);
  const std::size_t start = wqe.offset() + header_offset;
  const std::uint16_t size = be16toh(segment.inline_hdr_sz);
  wqe.skip(header_offset + size, "inline header");
  if ((segment.cs_flags & (MLX5_ETH_WQE_L3_CSUM | MLX5_ETH_WQE_L4_CSUM)) != 0) work.flags |= IBV_SEND_IP_CSUM;
  if (work.opcode != IBV_WR_TSO) return add_inline(qp, wqe, start, size);
  work.tso = {wqe.at(start), size, be16toh(segment.mss)};
  if (size == 0 || work.tso.mss == 0) reject("TSO needs a header and an MSS");
}

void SendDecoder::read_data(const Qp& qp, Wqe& wqe, const WorkRequest& work) {
  while (!wqe.is_at_end()) {
    const auto data = wqe.peek<mlx5_wqe_data_seg>("data segment");
    const std::uint32_t word = be32toh(data.byte_count);
    if ((word & MLX5_INLINE_SEG) == 0) {
      add_entry(qp, {be64toh(data.addr), length_of_segment(word), be32toh(data.lkey)});
      wqe.skip(sizeof data, "data segment");
      continue;
    }
    if (work.info().list != Opcode::List::gather) reject("a read or an atomic cannot have inline data");
    const std::size_t start = wqe.offset() + sizeof word;
    const std::size_t length = word & ~MLX5_INLINE_SEG;
    wqe.skip(sizeof word + length, "inline data");
    add_inline(qp, wqe, start, length);
  }
}

void SendDecoder::add_entry(const Qp& qp, const ibv_sge& entry) {
  if (count_ == qp.attributes().cap.max_send_sge)
    reject("it has more data segments than the QP was made for");
  entries_[count_++] = entry;
}

void SendDecoder::add_inline(const Qp& qp, const Wqe& wqe, std::size_t offset, std::size_t length) {
  const auto ring = reinterpret_cast<std::uintptr_t>(ring_.data());
  const std::size_t start =
      (static_cast<std::size_t>(ring_.at(wqe.counter()) - ring_.data()) + offset) % ring_.size();
  const auto first = static_cast<std::uint32_t>(std::min(length, ring_.size() - start));
  if (first != 0) add_entry(qp, {ring + start, first, ring_key_});
  if (first != length) add_entry(qp, {ring, static_cast<std::uint32_t>(length - first), ring_key_});
}

}  // namespace verbsmith::card::mlx5
