// The fields of rdma-core's structs.
#include "print/field_list.hpp"
#include "schema/schema.hpp"
#include "verbsmith/mlx5/device.hpp"

namespace verbsmith {

using namespace detail;
using support::format;

namespace {

/// Those of the table's fields that lie within the record, which may be a prefix of the table's struct.
template <typename Record>
Fields from_table(std::span<const schema::Field> table, const Record& record) {
  Fields list;
  for (const schema::Field& field : table) {
    if (field.offset < sizeof(record))
      list.push_back({std::string(field.key), support::printable(field.text(&record))});
  }
  return list;
}

/// The part of the device's table that lies under `prefix`.
Fields part_of(const ibv_device_attr_ex& device, std::string_view prefix) {
  Fields list = fields(device);
  std::erase_if(list, [&](const Field& field) { return !field.name.starts_with(prefix); });
  for (Field& field : list) field.name.erase(0, prefix.size());
  return list;
}

}  // namespace

Fields fields(const ibv_device_attr& record) { return from_table(schema::device_fields(), record); }

Fields fields(const ibv_device_attr_ex& record) { return from_table(schema::device_fields(), record); }

Fields fields(const ibv_port_attr& record) { return from_table(schema::port_fields(), record); }

Fields fields(const ibv_ah_attr& record) {
  FieldList list;
  list.MEMBER(port_num).MEMBER(dlid).MEMBER(sl).MEMBER(src_path_bits).MEMBER(static_rate).MEMBER(is_global);
  return record.is_global != 0 ? list.MEMBER(grh) : list;
}

Fields fields(const ibv_odp_caps& record) { return part_of({.odp_caps = record}, "odp_caps."); }

Fields fields(const ibv_tso_caps& record) { return part_of({.tso_caps = record}, "tso_caps."); }

Fields fields(const mlx5dv_context& record) { return from_table(schema::mlx5_fields(), record); }

Fields fields(const ibv_global_route& record) {
  FieldList list;
  list.add("dgid", Gid::from_native(record.dgid)).MEMBER(sgid_index).MEMBER(flow_label);
  return list.MEMBER(hop_limit).MEMBER(traffic_class);
}

Fields fields(const ibv_grh& record) {
  FieldList list;
  list.add("version_tclass_flow", Hex{be32toh(record.version_tclass_flow)})
      .add("paylen", be16toh(record.paylen));
  list.MEMBER(next_hdr).MEMBER(hop_limit);
  return list.add("sgid", Gid::from_native(record.sgid)).add("dgid", Gid::from_native(record.dgid));
}

Fields fields(const ibv_sge& record) { return fields(Slice(record)); }

Fields fields(const ibv_wc& record) { return fields(Completion(record)); }

Fields fields(const ibv_qp_init_attr_ex& record) {
  FieldList list;
  list.MEMBER_AS(QpType, qp_type).MEMBER(sq_sig_all).MEMBER(cap).MEMBER_IN_HEX(comp_mask);
  list.MEMBER_AS(QpFlags, create_flags).MEMBER(max_tso_header).MEMBER(source_qpn);
  return list.MEMBER_AS(Operations, send_ops_flags).MEMBER_AS(HashFields, rx_hash_conf.rx_hash_fields_mask);
}

Fields fields(const ibv_srq_init_attr_ex& record) {
  FieldList list;
  list.MEMBER_AS(SrqType, srq_type).MEMBER(attr).MEMBER_IN_HEX(comp_mask);
  return list.MEMBER(tm_cap.max_num_tags).MEMBER(tm_cap.max_ops);
}

Fields fields(const ibv_cq_init_attr_ex& record) {
  FieldList list;
  list.MEMBER(cqe).MEMBER(comp_vector).MEMBER_AS(CompletionFields, wc_flags);
  return list.MEMBER_IN_HEX(comp_mask).MEMBER_AS(CqFlags, flags);
}

Fields fields(const ibv_wq_init_attr& record) {
  return FieldList().MEMBER(max_wr).MEMBER(max_sge).MEMBER_IN_HEX(comp_mask).MEMBER_AS(WorkQueueFlags,
                                                                                       create_flags);
}

Fields fields(const ibv_mw_bind_info& record) {
  return FieldList().MEMBER_IN_HEX(addr).MEMBER(length).MEMBER_AS(Access, mw_access_flags);
}

Fields fields(const ibv_alloc_dm_attr& record) { return FieldList().MEMBER(length).MEMBER(log_align_req); }

Fields fields(const ibv_qp_cap& record) {
  FieldList list;
  list.MEMBER(max_send_wr).MEMBER(max_recv_wr).MEMBER(max_send_sge).MEMBER(max_recv_sge);
  return list.MEMBER(max_inline_data);
}

Fields fields(const ibv_qp_attr& record) {
  FieldList list;
#define ATTRIBUTE(Type, name, field, bit) list.MEMBER_AS(Type, field);
  VERBSMITH_QP_ATTRIBUTES(ATTRIBUTE)
  list.MEMBER(sq_draining).MEMBER(cap);
  if (record.alt_port_num == 0) return list;
  return list.MEMBER(alt_port_num).MEMBER(alt_pkey_index).MEMBER(alt_timeout).MEMBER(alt_ah_attr);
}

Fields fields(const ibv_qp_init_attr& record) {
  return FieldList().MEMBER_AS(QpType, qp_type).MEMBER(sq_sig_all).MEMBER(cap);
}

Fields fields(const ibv_srq_attr& record) {
  return FieldList().MEMBER(max_wr).MEMBER(max_sge).MEMBER(srq_limit);
}

Fields fields(const ibv_ece& record) { return FieldList().MEMBER_IN_HEX(vendor_id).MEMBER_IN_HEX(options); }

Fields fields(const ibv_send_wr& record) {
  FieldList list;
  list.MEMBER(wr_id).MEMBER_AS(Opcode, opcode).MEMBER_AS(SendFlags, send_flags).add_slices(record);
  switch (record.opcode) {
    case IBV_WR_SEND_WITH_IMM: return list.add("imm_data", be32toh(record.imm_data));
    case IBV_WR_RDMA_WRITE_WITH_IMM: list.add("imm_data", be32toh(record.imm_data)); [[fallthrough]];
    case IBV_WR_RDMA_WRITE:
    case IBV_WR_RDMA_READ: return list.MEMBER_IN_HEX(wr.rdma.remote_addr).MEMBER_IN_HEX(wr.rdma.rkey);
    case IBV_WR_ATOMIC_CMP_AND_SWP: list.MEMBER(wr.atomic.swap); [[fallthrough]];
    case IBV_WR_ATOMIC_FETCH_AND_ADD:
      return list.MEMBER(wr.atomic.compare_add)
          .MEMBER_IN_HEX(wr.atomic.remote_addr)
          .MEMBER_IN_HEX(wr.atomic.rkey);
    case IBV_WR_LOCAL_INV:
    case IBV_WR_SEND_WITH_INV: return list.MEMBER_IN_HEX(invalidate_rkey);
    case IBV_WR_TSO: return list.MEMBER(tso.hdr_sz).MEMBER(tso.mss);
    default: return list;
  }
}

Fields fields(const ibv_recv_wr& record) { return FieldList().MEMBER(wr_id).add_slices(record); }

Fields fields(const ibv_async_event& record) { return fields(AsyncEvent(record)); }

Fields fields(const ibv_data_buf& record) {
  return FieldList().add("addr", Hex{reinterpret_cast<std::uintptr_t>(record.addr)}).MEMBER(length);
}

Fields fields(const ibv_flow_attr& record) {
  return FieldList()
      .MEMBER_AS(FlowType, type)
      .MEMBER(priority)
      .MEMBER(port)
      .MEMBER_AS(FlowFlags, flags)
      .MEMBER(num_of_specs)
      .MEMBER(size);
}

Fields fields(const ibv_gid& record) { return FieldList().add("raw", Gid::from_native(record)); }

Fields fields(const ibv_gid_entry& record) {
  return FieldList()
      .add("gid", Gid::from_native(record.gid))
      .MEMBER(gid_index)
      .MEMBER(port_num)
      .MEMBER_AS(GidType, gid_type)
      .MEMBER(ndev_ifindex);
}

Fields fields(const ibv_modify_cq_attr& record) {
  return FieldList().MEMBER_IN_HEX(attr_mask).MEMBER(moderate.cq_count).MEMBER(moderate.cq_period);
}

Fields fields(const ibv_mw_bind& record) {
  return FieldList().MEMBER(wr_id).MEMBER_AS(SendFlags, send_flags).MEMBER(bind_info);
}

Fields fields(const ibv_ops_wr& record) {
  FieldList list;
  list.MEMBER(wr_id).add("flags", Hex{static_cast<unsigned>(record.flags)}).MEMBER(tm.unexpected_cnt);
  if (record.opcode == IBV_WR_TAG_SYNC) return list.add("opcode", "tag_sync");
  if (record.opcode == IBV_WR_TAG_DEL) return list.add("opcode", "tag_delete").MEMBER(tm.handle);
  list.add("opcode", "tag_add").MEMBER(tm.add.recv_wr_id).MEMBER_IN_HEX(tm.add.tag);
  return list.MEMBER_IN_HEX(tm.add.mask).add_slices(record.tm.add);
}

Fields fields(const ibv_parent_domain_init_attr& record) {
  return FieldList().MEMBER_IN_HEX(comp_mask).HAS(td).HAS(alloc);
}

Fields fields(const ibv_poll_cq_attr& record) { return FieldList().MEMBER_IN_HEX(comp_mask); }

Fields fields(const ibv_qp_open_attr& record) {
  return FieldList().MEMBER_AS(QpType, qp_type).MEMBER(qp_num).MEMBER_IN_HEX(comp_mask);
}

Fields fields(const ibv_qp_rate_limit_attr& record) {
  return FieldList().MEMBER(rate_limit).MEMBER(max_burst_sz).MEMBER(typical_pkt_sz);
}

Fields fields(const ibv_query_device_ex_input& record) { return FieldList().MEMBER_IN_HEX(comp_mask); }

Fields fields(const ibv_rwq_ind_table_init_attr& record) { return FieldList().MEMBER(log_ind_tbl_size); }

Fields fields(const ibv_srq_init_attr& record) { return FieldList().MEMBER(attr); }

Fields fields(const ibv_values_ex& record) {
  return FieldList().MEMBER_IN_HEX(comp_mask).MEMBER(raw_clock.tv_sec).MEMBER(raw_clock.tv_nsec);
}

Fields fields(const ibv_wc_tm_info& record) { return FieldList().MEMBER_IN_HEX(tag).MEMBER_IN_HEX(priv); }

Fields fields(const ibv_wq_attr& record) {
  FieldList list;
  list.MEMBER_IN_HEX(attr_mask).MEMBER_AS(WorkQueueState, wq_state).MEMBER_AS(WorkQueueState, curr_wq_state);
  return list.MEMBER_AS(WorkQueueFlags, flags).MEMBER_AS(WorkQueueFlags, flags_mask);
}

Fields fields(const ibv_xrcd_init_attr& record) {
  return FieldList().MEMBER_IN_HEX(comp_mask).MEMBER(fd).add("oflags",
                                                             Hex{static_cast<unsigned>(record.oflags)});
}

Fields fields(const mlx5dv_context_attr& record) {
  return FieldList().MEMBER_AS(mlx5::OpenFlags, flags).MEMBER_IN_HEX(comp_mask);
}

Fields fields(const rdma_cm_join_mc_attr_ex& record) {
  return FieldList().MEMBER_IN_HEX(comp_mask).MEMBER(join_flags).add("addr", SocketAddress(record.addr));
}

Fields fields(const newer::CompCntrCaps& record) {
  FieldList list;
  return list.MEMBER(max_value).MEMBER(max_counters).MEMBER_AS(CountedOperations, supported_qp_attach_ops);
}

Fields fields(const newer::CompCntrInitAttr& record) {
  return FieldList().MEMBER_IN_HEX(comp_mask).MEMBER_AS(CountedUnit, type).MEMBER_IN_HEX(flags);
}

Fields fields(const newer::DmahInitAttr& record) {
  return FieldList().MEMBER_IN_HEX(comp_mask).MEMBER(cpu_id).MEMBER(ph).MEMBER_AS(MemoryType, tph_mem_type);
}

Fields fields(const newer::MrInitAttr& record) {
  FieldList list;
  list.MEMBER(length).MEMBER_AS(Access, access).MEMBER_IN_HEX(comp_mask).MEMBER_IN_HEX(iova);
  list.add("addr", Hex{reinterpret_cast<std::uintptr_t>(record.addr)});
  return list.MEMBER(fd).MEMBER(fd_offset).HAS(dmah).HAS(buf);
}

Fields fields(const newer::QpAttachCompCntrAttr& record) {
  return FieldList().MEMBER_IN_HEX(comp_mask).MEMBER_AS(CountedOperations, op_mask);
}

}  // namespace verbsmith
