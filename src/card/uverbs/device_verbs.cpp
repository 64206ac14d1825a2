// The context, and what the device and its ports look like.
#include <rdma/ib_user_ioctl_verbs.h>

#include <cstdio>

#include "card/uverbs/verbs.hpp"
#include "soft/wire/gid.hpp"

namespace verbsmith::card {
namespace {

void get_context(Session& session, Command& command) {
  session.describe_context(command);
  session.begin();
  command.respond(
      ib_uverbs_get_context_resp{.async_fd = static_cast<std::uint32_t>(session.events().number()),
                                 .num_comp_vectors = session.device().profile().completion_vectors});
}

/// The kernel has three numbers, which the provider prints.
std::uint64_t firmware_version(const char* text) {
  std::uint64_t version = 0;
  for (int part = 0; part < 3; ++part) {
    char* end = nullptr;
    version = version << 16 | (std::strtoul(text, &end, 10) & 0xffff);
    text = *end == '.' ? end + 1 : end;
  }
  return version;
}

ib_uverbs_query_device_resp plain_attributes(const ibv_device_attr& from) {
  ib_uverbs_query_device_resp to{.fw_ver = firmware_version(from.fw_ver)};
#define VERBSMITH_COPY(name) to.name = from.name
  VERBSMITH_COPY(node_guid), VERBSMITH_COPY(sys_image_guid), VERBSMITH_COPY(max_mr_size);
  VERBSMITH_COPY(page_size_cap), VERBSMITH_COPY(vendor_id), VERBSMITH_COPY(vendor_part_id),
      VERBSMITH_COPY(hw_ver);
  VERBSMITH_COPY(max_qp), VERBSMITH_COPY(max_qp_wr), VERBSMITH_COPY(device_cap_flags),
      VERBSMITH_COPY(max_sge);
  VERBSMITH_COPY(max_sge_rd), VERBSMITH_COPY(max_cq), VERBSMITH_COPY(max_cqe), VERBSMITH_COPY(max_mr);
  VERBSMITH_COPY(max_pd), VERBSMITH_COPY(max_qp_rd_atom), VERBSMITH_COPY(max_res_rd_atom);
  VERBSMITH_COPY(max_qp_init_rd_atom), VERBSMITH_COPY(atomic_cap), VERBSMITH_COPY(max_mw);
  VERBSMITH_COPY(max_mcast_grp), VERBSMITH_COPY(max_mcast_qp_attach),
      VERBSMITH_COPY(max_total_mcast_qp_attach);
  VERBSMITH_COPY(max_ah), VERBSMITH_COPY(max_srq), VERBSMITH_COPY(max_srq_wr), VERBSMITH_COPY(max_srq_sge);
  VERBSMITH_COPY(max_pkeys), VERBSMITH_COPY(local_ca_ack_delay), VERBSMITH_COPY(phys_port_cnt);
  return to;
}

void query_device(Session& session, Command& command) {
  command.respond(plain_attributes(session.device().limits()));
}

void query_device_ex(Session& session, Command& command) {
  refuse_unknown(command.request<ib_uverbs_ex_query_device>().comp_mask, 0, "comp_mask", EINVAL);
  const ibv_device_attr_ex& from = session.device().features();
  const auto& paging = from.odp_caps.per_transport_caps;
  session.describe_device(command);
  command.respond(ib_uverbs_ex_query_device_resp{
      .base = plain_attributes(from.orig_attr),
      .odp_caps = {from.odp_caps.general_caps, {paging.rc_odp_caps, paging.uc_odp_caps, paging.ud_odp_caps}},
      .timestamp_mask = from.completion_timestamp_mask,
      .hca_core_clock = from.hca_core_clock,
      .device_cap_flags_ex = from.device_cap_flags_ex,
      .rss_caps = {from.rss_caps.supported_qpts, from.rss_caps.max_rwq_indirection_tables,
                   from.rss_caps.max_rwq_indirection_table_size},
      .max_wq_type_rq = from.max_wq_type_rq,
      .raw_packet_caps = from.raw_packet_caps,
      .cq_moderation_caps = {from.cq_mod_caps.max_cq_count, from.cq_mod_caps.max_cq_period},
      .max_dm_size = from.max_dm_size,
      .xrc_odp_caps = from.xrc_odp_caps});
}

void query_port(Session& session, Command& command) {
  const ibv_port_attr& from =
      session.device().port(command.request<ib_uverbs_query_port>().port_num).attributes();
  ib_uverbs_query_port_resp to{};
  VERBSMITH_COPY(port_cap_flags), VERBSMITH_COPY(max_msg_sz), VERBSMITH_COPY(bad_pkey_cntr);
  VERBSMITH_COPY(qkey_viol_cntr), VERBSMITH_COPY(gid_tbl_len), VERBSMITH_COPY(pkey_tbl_len),
      VERBSMITH_COPY(lid);
  VERBSMITH_COPY(sm_lid), VERBSMITH_COPY(state), VERBSMITH_COPY(max_mtu), VERBSMITH_COPY(active_mtu);
  VERBSMITH_COPY(lmc), VERBSMITH_COPY(max_vl_num), VERBSMITH_COPY(sm_sl), VERBSMITH_COPY(subnet_timeout);
  VERBSMITH_COPY(init_type_reply), VERBSMITH_COPY(active_width), VERBSMITH_COPY(active_speed);
  VERBSMITH_COPY(phys_state), VERBSMITH_COPY(link_layer), VERBSMITH_COPY(flags);
#undef VERBSMITH_COPY
  command.respond(to);
}

static_assert(sizeof(ibv_gid_entry) == sizeof(ib_uverbs_gid_entry));

void query_gid(Session& session, Command& command) {
  const Port& port = session.device().port(command.value<std::uint32_t>(UVERBS_ATTR_QUERY_GID_ENTRY_PORT));
  const auto index = command.value<std::uint32_t>(UVERBS_ATTR_QUERY_GID_ENTRY_GID_INDEX);
  refuse_unknown(command.value<std::uint32_t>(UVERBS_ATTR_QUERY_GID_ENTRY_FLAGS), 0, "flags", EINVAL);
  if (index >= static_cast<std::uint32_t>(port.attributes().gid_tbl_len))
    refuse(EINVAL, "GID index {} is past the table's {} slots", index, port.attributes().gid_tbl_len);
  if (index >= port.gids().size() || same_gid(port.gids()[index].gid, {}))
    refuse_probe(ENODATA, "GID slot {} is empty", index);
  command.put(UVERBS_ATTR_QUERY_GID_ENTRY_RESP_ENTRY, port.gids()[index]);
}

void query_gid_table(Session& session, Command& command) {
  const auto entry_size = command.value<std::uint64_t>(UVERBS_ATTR_QUERY_GID_TABLE_ENTRY_SIZE);
  const std::size_t room = command.size(UVERBS_ATTR_QUERY_GID_TABLE_RESP_ENTRIES);
  refuse_unknown(command.value<std::uint32_t>(UVERBS_ATTR_QUERY_GID_TABLE_FLAGS), 0, "flags", EINVAL);
  if (entry_size == 0 || entry_size > room) refuse(EINVAL, "there is no room for a GID entry");
  std::vector<std::byte> entries;
  for (const Port& port : session.device().ports()) {
    for (const ibv_gid_entry& entry : port.gids()) {
      if (same_gid(entry.gid, {})) continue;
      if (entries.size() + entry_size > room)
        refuse(EINVAL, "the device has more than {} GIDs", room / entry_size);
      entries.resize(entries.size() + entry_size);
      std::memcpy(&entries[entries.size() - entry_size], &entry,
                  std::min<std::size_t>(entry_size, sizeof entry));
    }
  }
  command.put_bytes(UVERBS_ATTR_QUERY_GID_TABLE_RESP_ENTRIES, entries);
  command.put(UVERBS_ATTR_QUERY_GID_TABLE_RESP_NUM_ENTRIES, std::uint64_t{entries.size() / entry_size});
}

}  // namespace

std::span<const Verb> device_verbs() {
  static constexpr Verb verbs[] = {
      {IB_USER_VERBS_CMD_GET_CONTEXT, "ibv_open_device", get_context},
      {IB_USER_VERBS_CMD_QUERY_DEVICE, "ibv_query_device", query_device},
      {Verb::extended | IB_USER_VERBS_EX_CMD_QUERY_DEVICE, "ibv_query_device", query_device_ex},
      {IB_USER_VERBS_CMD_QUERY_PORT, "ibv_query_port", query_port},
      {Verb::method(UVERBS_OBJECT_DEVICE, UVERBS_METHOD_QUERY_GID_ENTRY), "ibv_query_gid", query_gid},
      {Verb::method(UVERBS_OBJECT_DEVICE, UVERBS_METHOD_QUERY_GID_TABLE), "ibv_query_gid_table",
       query_gid_table},
  };
  return verbs;
}

}  // namespace verbsmith::card
