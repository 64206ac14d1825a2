#include "verbsmith/print.hpp"

#include <infiniband/mlx5dv.h>

#include "schema/schema.hpp"
#include "verbs/field_list.hpp"

namespace verbsmith {

using namespace detail;
using support::format;

namespace {

/// Those of the table's fields that lie within the record, which may be a prefix of the table's struct.
template <typename Record>
Fields from_table(std::span<const schema::Field> table, const Record& record) {
  Fields list;
  for (const schema::Field& field : table) {
    if (field.offset < sizeof(record)) list.push_back({std::string(field.key), field.text(&record)});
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

Fields fields(const AsyncEvent& record) { return FieldList().RESULT_OF(type).RESULT_OF(port); }

Fields fields(const Completion& record) {
  FieldList list;
  list.RESULT_OF(id).RESULT_OF(status).RESULT_OF(qp_num);
  if (!record.ok()) return list.RESULT_OF(vendor_error);
  list.RESULT_OF(opcode).RESULT_OF(byte_len).RESULT_OF(flags).RESULT_OF(immediate).RESULT_OF(
      invalidated_rkey);
  return has(record.flags(), CompletionFlags::grh) ? list.RESULT_OF(src_qp) : list;
}

Fields fields(const GidEntry& record) {
  return FieldList().MEMBER(gid).MEMBER(index).MEMBER(port).MEMBER(type).MEMBER(interface_index);
}

Fields fields(const QpAddress& record) {
  return FieldList().MEMBER(gid).MEMBER(qp_num).MEMBER(psn).MEMBER(lid).MEMBER(mtu);
}

Fields fields(const QpAttributes& record) {
  FieldList list;
#define GIVEN_ATTRIBUTE(Type, name, field, bit) list.MEMBER(name);
  VERBSMITH_QP_ATTRIBUTES(GIVEN_ATTRIBUTE)
  return list;
}

Fields fields(const QpCapacity& record) { return fields(record.native()); }

Fields fields(const RemoteSlice& record) {
  return FieldList().MEMBER_IN_HEX(address).MEMBER(size).MEMBER_IN_HEX(rkey);
}

Fields fields(const Slice& record) {
  return FieldList().add("address", Hex{record.address()}).RESULT_OF(size).add("lkey", Hex{record.lkey()});
}

std::string to_string(const Fields& fields) {
  std::string text;
  for (const Field& field : fields)
    text += format("{}{}: {}", text.empty() ? "" : ", ", field.name, field.value);
  return "{" + text + "}";
}

}  // namespace verbsmith
