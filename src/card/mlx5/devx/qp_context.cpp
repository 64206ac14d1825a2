#include "card/mlx5/devx/qp_context.hpp"

#include <bit>

namespace verbsmith::card::mlx5::devx {
namespace {

constexpr std::array<unsigned, 3> remote_rights{IBV_ACCESS_REMOTE_READ, IBV_ACCESS_REMOTE_WRITE,
                                                IBV_ACCESS_REMOTE_ATOMIC};
/// The DSCP is the upper part of a traffic class.
constexpr unsigned dscp_shift = 2;

ibv_ah_attr read_path(Inbox& in, std::uint32_t path, bool is_ethernet) {
  // Packets go by the GID.
  in.ignore({path + ads::rmac_47_32, path + ads::rmac_31_0});
  ibv_ah_attr address{};
  address.grh.dgid = in.get_gid(path + ads::rgid_rip);
  address.grh.flow_label = in.get(path + ads::flow_label);
  address.grh.sgid_index = in.get(path + ads::src_addr_index);
  address.grh.hop_limit = in.get(path + ads::hop_limit);
  address.port_num = in.get(path + ads::vhca_port_num);
  // Each link layer passes over the other's fields.
  const auto either = [&](std::uint32_t on_ethernet, std::uint32_t on_infiniband) {
    return is_ethernet ? on_ethernet : on_infiniband;
  };
  address.grh.traffic_class = either(in.get(path + ads::dscp) << dscp_shift, in.get(path + ads::tclass));
  address.sl = either(in.get(path + ads::eth_prio), in.get(path + ads::sl));
  address.is_global = either(1, in.get(path + ads::grh));
  address.dlid = either(0, in.get(path + ads::rlid));
  address.src_path_bits = either(0, in.get(path + ads::mlid));
  return address;
}

void write_path(Outbox& out, std::uint32_t path, const ibv_ah_attr& address, bool is_ethernet) {
  out.set_gid(path + ads::rgid_rip, address.grh.dgid);
  out.set(path + ads::flow_label, address.grh.flow_label);
  out.set(path + ads::src_addr_index, address.grh.sgid_index);
  out.set(path + ads::hop_limit, address.grh.hop_limit);
  if (is_ethernet) {
    out.set(path + ads::dscp, address.grh.traffic_class >> dscp_shift);
    out.set(path + ads::eth_prio, address.sl);
    return;
  }
  out.set(path + ads::tclass, address.grh.traffic_class);
  out.set(path + ads::sl, address.sl);
  out.set(path + ads::grh, address.is_global);
  out.set(path + ads::rlid, address.dlid);
  out.set(path + ads::mlid, address.src_path_bits);
}

/// The firmware numbers the two states of a stopped send queue otherwise.
unsigned state_number(const ibv_qp_attr& attributes) noexcept {
  constexpr unsigned send_queue_error = 4;
  constexpr unsigned draining = 5;
  constexpr unsigned drained = 7;
  if (attributes.qp_state == IBV_QPS_SQD) return attributes.sq_draining != 0 ? draining : drained;
  return attributes.qp_state == IBV_QPS_SQE ? send_queue_error : static_cast<unsigned>(attributes.qp_state);
}

}  // namespace

unsigned read_remote_access(Inbox& in, Field first) {
  unsigned access = 0;
  for (std::uint32_t index = 0; index < remote_rights.size(); ++index)
    access |= in.is_set(index + first) ? remote_rights[index] : 0;
  return access;
}

ibv_qp_attr read_qp_context(Inbox& in, std::uint32_t start, bool is_ethernet) {
  const std::uint32_t path = start + qpc::primary_address_path;
  in.ignore({start + qpc::pm_state, start + qpc::log_msg_max, start + qpc::log_ack_req_freq});
  in.get_up_to(start + qpc::atomic_mode, widest_atomic_mode, "atomic mode");
  ibv_qp_attr attributes{};
  attributes.path_mtu = static_cast<ibv_mtu>(in.get_up_to(start + qpc::mtu, IBV_MTU_4096, "MTU"));
  attributes.rq_psn = in.get(start + qpc::next_rcv_psn);
  attributes.sq_psn = in.get(start + qpc::next_send_psn);
  attributes.dest_qp_num = in.get(start + qpc::remote_qpn);
  attributes.qp_access_flags = read_remote_access(in, start + qpc::rre);
  attributes.ah_attr = read_path(in, path, is_ethernet);
  attributes.pkey_index = in.get(path + ads::pkey_index);
  attributes.max_rd_atomic = 1U << in.get(start + qpc::log_sra_max);
  attributes.max_dest_rd_atomic = 1U << in.get(start + qpc::log_rra_max);
  attributes.min_rnr_timer = in.get(start + qpc::min_rnr_nak);
  attributes.port_num = attributes.ah_attr.port_num;
  attributes.timeout = in.get(path + ads::ack_timeout);
  attributes.retry_cnt = in.get(start + qpc::retry_count);
  attributes.rnr_retry = in.get(start + qpc::rnr_retry);
  return attributes;
}

void write_qp_context(Outbox& out, std::uint32_t start, const ibv_qp_attr& attributes, bool is_ethernet) {
  const std::uint32_t path = start + qpc::primary_address_path;
  out.set(start + qpc::state, state_number(attributes));
  out.set(start + qpc::pm_state, path_is_migrated);
  out.set(start + qpc::mtu, attributes.path_mtu);
  out.set(start + qpc::q_key, attributes.qkey);
  out.set(start + qpc::next_rcv_psn, attributes.rq_psn);
  out.set(start + qpc::next_send_psn, attributes.sq_psn);
  out.set(start + qpc::remote_qpn, attributes.dest_qp_num);
  for (std::uint32_t index = 0; index < remote_rights.size(); ++index)
    out.set(start + index + qpc::rre, (attributes.qp_access_flags & remote_rights[index]) != 0 ? 1 : 0);
  write_path(out, path, attributes.ah_attr, is_ethernet);
  out.set(path + ads::pkey_index, attributes.pkey_index);
  out.set(start + qpc::log_sra_max, std::countr_zero(std::bit_ceil(attributes.max_rd_atomic + 0U)));
  out.set(start + qpc::log_rra_max, std::countr_zero(std::bit_ceil(attributes.max_dest_rd_atomic + 0U)));
  out.set(start + qpc::min_rnr_nak, attributes.min_rnr_timer);
  out.set(path + ads::vhca_port_num, attributes.port_num);
  out.set(path + ads::ack_timeout, attributes.timeout);
  out.set(start + qpc::retry_count, attributes.retry_cnt);
  out.set(start + qpc::rnr_retry, attributes.rnr_retry);
}

}  // namespace verbsmith::card::mlx5::devx
