#include "verbsmith/print.hpp"

#include "schema/schema.hpp"
#include "support/format.hpp"

namespace verbsmith {
namespace {

using support::format;

struct Hex {
  std::uint64_t value;
};

class FieldList {
 public:
  template <typename Value>
  FieldList& add(const std::string& name, const Value& value) {
    if constexpr (HasFields<Value>) {
      for (Field& field : fields(value)) list_.push_back({name + "." + field.name, std::move(field.value)});
    } else if constexpr (std::same_as<Value, Hex>) {
      list_.push_back({name, format("{:#x}", value.value)});
    } else if constexpr (std::integral<Value>) {
      list_.push_back({name, std::to_string(value)});
    } else {
      list_.push_back({name, to_string(value)});
    }
    return *this;
  }

  template <typename Value>
  FieldList& add(const std::string& name, const std::optional<Value>& value) {
    return value ? add(name, *value) : *this;
  }

  template <typename Request>
  FieldList& add_slices(const Request& request) {
    for (int index = 0; index < request.num_sge; ++index) {
      add(format("sg_list[{}]", index), Slice(request.sg_list[index]));
    }
    return *this;
  }

  operator Fields() { return std::move(list_); }

 private:
  Fields list_;
};

/// Those of the table's fields that lie within the record, which may be a prefix of the table's struct.
template <typename Record>
Fields from_table(std::span<const schema::Field> table, const Record& record) {
  Fields list;
  for (const schema::Field& field : table) {
    if (field.offset < sizeof(record)) list.push_back({std::string(field.key), field.text(&record)});
  }
  return list;
}

}  // namespace

// These read the member `name` of `record`.
#define MEMBER(name) add(#name, record.name)
#define MEMBER_AS(Type, name) add(#name, static_cast<Type>(record.name))
#define MEMBER_IN_HEX(name) add(#name, Hex{record.name})
#define RESULT_OF(name) add(#name, record.name())

Fields fields(const ibv_device_attr& record) { return from_table(schema::device_fields(), record); }

Fields fields(const ibv_device_attr_ex& record) { return from_table(schema::device_fields(), record); }

Fields fields(const ibv_port_attr& record) { return from_table(schema::port_fields(), record); }

Fields fields(const ibv_ah_attr& record) {
  FieldList list;
  list.MEMBER(port_num).MEMBER(dlid).MEMBER(sl).MEMBER(src_path_bits).MEMBER(static_rate).MEMBER(is_global);
  if (record.is_global == 0) return list;
  list.add("grh.dgid", Gid::from_native(record.grh.dgid)).MEMBER(grh.sgid_index).MEMBER(grh.flow_label);
  return list.MEMBER(grh.hop_limit).MEMBER(grh.traffic_class);
}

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
