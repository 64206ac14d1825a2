// The fields of verbsmith::efa's structs.
#include "print/field_list.hpp"
#include "verbsmith/efa/completions.hpp"
#include "verbsmith/efa/srd.hpp"

namespace verbsmith {

using namespace detail;

Fields fields(const efa::CounterMemory& record) { return FieldList().MEMBER(completions).MEMBER(errors); }

Fields fields(const efa::CqLayout& record) {
  FieldList list;
  list.MEMBER_IN_HEX(comp_mask).MEMBER(buffer).MEMBER(entry_size).MEMBER(num_entries);
  return list.MEMBER(doorbell);
}

Fields fields(const efa::DeviceAttributes& record) {
  FieldList list;
  list.MEMBER_IN_HEX(comp_mask).MEMBER(max_sq_wr).MEMBER(max_rq_wr).MEMBER(max_sq_sge);
  list.MEMBER(max_rq_sge).MEMBER(inline_buf_size).MEMBER(inline_buf_size_ex).MEMBER(device_caps);
  return list.MEMBER(max_rdma_size);
}

Fields fields(const efa::QpInitAttr& record) {
  FieldList list;
  list.MEMBER_IN_HEX(comp_mask).MEMBER(driver_qp_type).MEMBER(flags).MEMBER(sl);
  return list.MEMBER_IN_HEX(wr_flags);
}

Fields fields(const efa::QueueLayouts& record) { return FieldList().MEMBER(send).MEMBER(receive); }

Fields fields(const efa::ReceiveShape& record) {
  return FieldList().MEMBER_IN_HEX(comp_mask).MEMBER(max_recv_sge);
}

Fields fields(const efa::RegionAttributes& record) {
  FieldList list;
  list.MEMBER_IN_HEX(comp_mask).MEMBER_IN_HEX(ic_id_validity).MEMBER(recv_ic_id);
  return list.MEMBER(rdma_read_ic_id).MEMBER(rdma_recv_ic_id);
}

Fields fields(const efa::RouteAttributes& record) { return FieldList().MEMBER_IN_HEX(comp_mask).MEMBER(ahn); }

Fields fields(const efa::SendShape& record) {
  FieldList list;
  list.MEMBER_IN_HEX(comp_mask).MEMBER_IN_HEX(flags).MEMBER(max_send_sge).MEMBER(max_rdma_sge);
  return list.MEMBER(max_inline_data);
}

Fields fields(const efa::SrdOptions& record) {
  FieldList list;
  return list.MEMBER(capacity).MEMBER(operations).MEMBER(flags).MEMBER(service_level).MEMBER(takes_hints);
}

Fields fields(const efa::WorkQueueLayout& record) {
  FieldList list;
  list.MEMBER_IN_HEX(comp_mask).MEMBER(buffer).MEMBER(entry_size).MEMBER(num_entries);
  return list.MEMBER(doorbell).MEMBER(max_batch).MEMBER_IN_HEX(caps);
}

}  // namespace verbsmith
