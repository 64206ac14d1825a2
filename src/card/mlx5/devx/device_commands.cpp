// What the firmware says about the card and its ports.
#include <endian.h>

#include <bit>

#include "card/mlx5/devx/general_objects.hpp"
#include "card/mlx5/local_work.hpp"
#include "card/mlx5/session.hpp"

namespace verbsmith::card::mlx5::devx {
namespace {

unsigned floor_log(std::uint64_t value) noexcept { return std::bit_width(value | 1) - 1; }

void describe_general(Device& device, Outbox& out) {
  constexpr unsigned longest_log_message = 30;
  const ibv_device_attr& limits = device.limits();
  const Port& port = device.port(1);
  const auto set = [&](Field field, std::uint64_t value) {
    out.set(query_hca_cap_out::capability + field, value);
  };
  const auto set_if = [&](Field field, bool has) { set(field, has ? 1 : 0); };
  using namespace cmd_hca_cap;
  for (const Field feature : {hca_cap_2, rc, uc, ud, cq_oi, cqe_version, compact_address_vector,
                              fixed_buffer_size, qpc_extension, dma_mmo_qp, qos})
    set(feature, 1);
  set_if(port_type, port.is_ethernet());
  set_if(roce, port.is_ethernet());
  set_if(xrc, (limits.device_cap_flags & IBV_DEVICE_XRC) != 0);
  set_if(atomic, limits.atomic_cap != IBV_ATOMIC_NONE);
  set_if(dct, limits.max_srq != 0);
  for (const Field feature : {rts2rts_qp_udp_sport, lag_tx_port_affinity, rts2rts_lag_tx_port_affinity})
    set_if(feature, port.is_ethernet());
  set(num_lag_ports, port.is_ethernet() ? lag_ports : 0);
  set(general_obj_types, general_objects_of(device));
  set(num_ports, limits.phys_port_cnt);
  set(log_max_msg, std::min(floor_log(port.attributes().max_msg_sz), longest_log_message));
  set(log_dma_mmo_max_size, floor_log(longest_copy));
  set(log_max_qp, floor_log(limits.max_qp));
  set(log_max_qp_sz, floor_log(limits.max_qp_wr));
  set(log_max_cq, floor_log(limits.max_cq));
  set(log_max_cq_sz, floor_log(limits.max_cqe + 1));
  set(log_max_rmp, floor_log(limits.max_srq));
  set(log_max_srq_sz, floor_log(limits.max_srq_wr + 1));
  for (const Field field : {log_max_ra_req_qp, log_max_ra_req_dc})
    set(field, floor_log(limits.max_qp_init_rd_atom));
  for (const Field field : {log_max_ra_res_qp, log_max_ra_res_dc})
    set(field, floor_log(limits.max_qp_rd_atom));
  set(log_max_dci_stream_channels, max_log_streams);
  set(log_max_dci_errored_streams, max_log_failed_streams);
}

void describe_atomics(const Device& device, Outbox& out) {
  constexpr std::uint32_t start = query_hca_cap_out::capability;
  // Compare-and-swap and fetch-and-add, and the masked form of each.
  constexpr unsigned operations = 0xf;
  constexpr unsigned sizes = sizeof(std::uint32_t) | sizeof(std::uint64_t);
  constexpr unsigned in_host_order = 1;
  if (device.limits().atomic_cap == IBV_ATOMIC_NONE) return;
  out.set(start + atomic_caps::atomic_req_8B_endianness_mode, in_host_order);
  out.set(start + atomic_caps::atomic_operations, operations);
  out.set(start + atomic_caps::atomic_size_qp, sizes);
  out.set(start + atomic_caps::atomic_size_dc, sizes);
}

// A DCI pages as an XRC initiator does, and a DCT as its target.
void describe_paging(const Device& device, Outbox& out) {
  std::uint32_t bit = query_hca_cap_out::capability + odp_cap::dc_odp_caps;
  for (const unsigned operation : {IBV_ODP_SUPPORT_SEND, IBV_ODP_SUPPORT_RECV, IBV_ODP_SUPPORT_WRITE,
                                   IBV_ODP_SUPPORT_READ, IBV_ODP_SUPPORT_ATOMIC, IBV_ODP_SUPPORT_SRQ_RECV})
    out.set({bit++, 1}, (device.features().xrc_odp_caps & operation) != 0 ? 1 : 0);
}

void describe_scheduling(Outbox& out) {
  using Type = SchedulingElement::Type;
  constexpr std::uint32_t start = query_hca_cap_out::capability;
  constexpr unsigned weighted_round_robin = 1;
  using namespace qos_cap;
  // libmlx5 looks at the share and the rate only if the first is set.
  for (const Field feature : {nic_sq_scheduling, nic_bw_share, nic_rate_limit, nic_qp_scheduling})
    out.set(start + feature, 1);
  out.set(start + nic_element_type,
          1U << static_cast<unsigned>(Type::arbiter) | 1U << static_cast<unsigned>(Type::queue_group));
  out.set(start + nic_tsar_type, weighted_round_robin);
}

}  // namespace

void query_hca_cap(Call& call) {
  constexpr std::uint32_t general = 0x00;
  constexpr std::uint32_t paging = 0x02;
  constexpr std::uint32_t atomics = 0x03;
  constexpr std::uint32_t flow_tables = 0x07;
  constexpr std::uint32_t scheduling = 0x0c;
  constexpr std::uint32_t device_memory_operations = 0x0f;
  constexpr std::uint32_t second_general = 0x20;
  // The lowest bit chooses between the current values and the highest, which are the same.
  switch (const std::uint32_t page = call.in.get(header::op_mod) >> 1) {
    case general: return describe_general(call.session.device(), call.out);
    case atomics: return describe_atomics(call.session.device(), call.out);
    case paging: return describe_paging(call.session.device(), call.out);
    case scheduling: return describe_scheduling(call.out);
    // It has nothing that these pages would announce.
    case flow_tables:
    case device_memory_operations:
    case second_general: return;
    default: fail(Status::bad_parameter, "the card has no page {:#x} of capabilities", page);
  }
}

void query_hca_vport_context(Call& call) {
  Device& device = call.session.device();
  // A card with one port is asked for port 0.
  const Port& port = device.port(std::max(call.in.get(query_hca_vport_context_in::port_num), 1U));
  if (port.is_ethernet()) fail(Status::bad_parameter, "only an InfiniBand port has that context");
  const ibv_port_attr& attributes = port.attributes();
  const auto set = [&](Field field, std::uint64_t value) {
    call.out.set(query_hca_vport_context_out::hca_vport_context + field, value);
  };
  using namespace hca_vport_context;
  set(port_physical_state, attributes.phys_state);
  set(port_state, attributes.state);
  set(vport_state, attributes.state);
  set(system_image_guid, be64toh(device.limits().sys_image_guid));
  set(node_guid, be64toh(device.limits().node_guid));
  set(cap_mask1, attributes.port_cap_flags);
  set(lid, attributes.lid);
  set(lmc, attributes.lmc);
  set(subnet_timeout, attributes.subnet_timeout);
  set(sm_lid, attributes.sm_lid);
  set(sm_sl, attributes.sm_sl);
}

// A state of 0 says that the ports are not bonded, so neither stands in for the other.
void query_lag(Call& call) {
  call.out.set(query_lag_out::tx_remap_affinity_1, 1);
  call.out.set(query_lag_out::tx_remap_affinity_2, 2);
}

}  // namespace verbsmith::card::mlx5::devx
