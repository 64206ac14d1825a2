// The fields of the library's own options, events and results. Handles have none to show.
#include "verbsmith/print.hpp"

#include "print/field_list.hpp"
#include "verbsmith/cm/connection.hpp"
#include "verbsmith/cm/peer.hpp"
#include "verbsmith/device.hpp"
#include "verbsmith/dma_handle.hpp"
#include "verbsmith/extended_completion_queue.hpp"
#include "verbsmith/parent_domain.hpp"
#include "verbsmith/profile.hpp"
#include "verbsmith/work_queue.hpp"

namespace verbsmith {

using namespace detail;
using support::format;

Fields fields(const Device& record) {
  return FieldList()
      .RESULT_OF(name)
      .add("guid", Hex{record.guid()})
      .RESULT_OF(node_type)
      .RESULT_OF(transport);
}

Fields fields(const ConvertedProfile& record) { return FieldList().MEMBER(json).MEMBER(notes); }

Fields fields(const CqOptions& record) {
  return FieldList().MEMBER(entries).MEMBER(own_channel).MEMBER(vector);
}

Fields fields(const ExtendedCqOptions& record) {
  return FieldList().MEMBER(entries).MEMBER(fields).MEMBER(own_channel).MEMBER(vector).MEMBER(flags);
}

Fields fields(const QpOptions& record) {
  FieldList list;
  list.MEMBER(type).MEMBER(capacity).MEMBER(signal_all).MEMBER(operations).MEMBER(flags);
  return list.MEMBER(max_tso_header).MEMBER(source_qp_num);
}

Fields fields(const ConnectOptions& record) {
  FieldList list;
  list.MEMBER(source).MEMBER(access).MEMBER(mtu).MEMBER(timeout).MEMBER(retry_count);
  list.MEMBER(rnr_retry).MEMBER(min_rnr_timer).MEMBER(max_rd_atomic).MEMBER(pkey_index);
  return list.MEMBER(traffic_class).MEMBER(service_level);
}

Fields fields(const SrqOptions& record) {
  return FieldList().MEMBER(max_wr).MEMBER(max_sge).MEMBER(max_tags).MEMBER(max_tag_operations);
}

Fields fields(const WorkQueueOptions& record) {
  return FieldList().MEMBER(max_wr).MEMBER(max_sge).MEMBER(flags);
}

Fields fields(const ConnectionParameters& record) {
  FieldList list;
  list.RESULT_OF(private_data.size).MEMBER(responder_resources).MEMBER(initiator_depth).MEMBER(retry_count);
  return list.MEMBER(rnr_retry_count).MEMBER(flow_control).MEMBER(srq).MEMBER(qp_num);
}

Fields fields(const DatagramPeer& record) {
  return FieldList().MEMBER(route).MEMBER(qp_num).MEMBER_IN_HEX(qkey);
}

Fields fields(const AddressHints& record) {
  return FieldList().MEMBER(space).MEMBER(passive).MEMBER(numeric).MEMBER(family).MEMBER(
      subnet_administrator);
}

Fields fields(const AddressInfo& record) {
  return FieldList().MEMBER(source).MEMBER(destination).MEMBER(space).MEMBER(passive);
}

Fields fields(const CmEvent& record) {
  FieldList list;
  list.MEMBER(type).MEMBER(status);
  if (!record.failure.empty()) return list.MEMBER(failure);
  return record.datagram.qp_num != 0 ? list.MEMBER(datagram) : list.MEMBER(parameters);
}

Fields fields(const ActivateOptions& record) {
  return FieldList().MEMBER(port).MEMBER_IN_HEX(qkey).MEMBER(pkey_index);
}

Fields fields(const CmId::JoinOptions& record) { return FieldList().MEMBER(send_only); }

Fields fields(const CmId::Transition& record) {
  return FieldList().add("mask", Hex{static_cast<unsigned>(record.mask)}).MEMBER(attributes);
}

Fields fields(const CompletionView& record) { return fields(record.copy()); }

Fields fields(const ConnectionOptions& record) {
  return FieldList().MEMBER(qp).MEMBER(parameters).MEMBER(source).add_path(record);
}

Fields fields(const Destination& record) { return FieldList().HAS(route).MEMBER(qp_num).MEMBER_IN_HEX(qkey); }

Fields fields(const DmaHandleOptions& record) {
  return FieldList().MEMBER(cpu).MEMBER(processing_hint).MEMBER(memory_type);
}

Fields fields(const ParentDomainOptions& record) {
  FieldList list;
  list.HAS(thread_domain).HAS(allocator);
  return record.allow_unprotected_memory ? list.MEMBER(allow_unprotected_memory) : list;
}

Fields fields(const PeerOptions& record) {
  return FieldList().MEMBER(source).MEMBER(buffer_size).MEMBER(max_message_size).add_path(record);
}

Fields fields(const PostOptions& record) { return FieldList().MEMBER(id).MEMBER(flags).MEMBER(remote_srq); }

Fields fields(const Posted& record) { return FieldList().MEMBER(count).MEMBER(all); }

Fields fields(const QpQuery& record) { return FieldList().MEMBER(attributes).MEMBER(creation); }

Fields fields(const RegisterOptions& record) {
  FieldList list;
  if (record.iova) list.add("iova", Hex{*record.iova});
  if (record.dma_handle) list.HAS(dma_handle);
  return list.RESULT_OF(keep_alive.size);
}

Fields fields(const ResolveOptions& record) {
  return FieldList().MEMBER(passive).MEMBER(numeric).MEMBER(family);
}

Fields fields(const Segmentation& record) { return FieldList().RESULT_OF(header.size).MEMBER(mss); }

Fields fields(const SendOptions& record) {
  return FieldList().MEMBER(id).MEMBER(flags).MEMBER(immediate).MEMBER(remote_srq);
}

Fields fields(const Source& record) { return FieldList().MEMBER(port).MEMBER(gid_index); }

Fields fields(const TaggedReceive& record) {
  return FieldList().MEMBER(id).MEMBER_IN_HEX(tag).MEMBER_IN_HEX(mask);
}

Fields fields(const TagOptions& record) {
  return FieldList().MEMBER(id).MEMBER(signaled).MEMBER(unexpected_count);
}

Fields fields(const WindowBinding& record) { return FieldList().MEMBER(offset).MEMBER(size).MEMBER(access); }

Fields fields(const AsyncEvent& record) {
  return FieldList().RESULT_OF(type).RESULT_OF(port).RESULT_OF(qp_num);
}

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

Fields fields(const Column::Strided& record) {
  return FieldList().MEMBER(first).MEMBER(rows).MEMBER(stride).MEMBER(width).MEMBER(is_signed);
}

Fields fields(const DcDestination& record) {
  return FieldList().HAS(route).MEMBER_IN_HEX(key).MEMBER(target).MEMBER(stream);
}

Fields fields(const DmaBuf& record) { return FieldList().MEMBER(descriptor).MEMBER(offset).MEMBER(size); }

Fields fields(const ReadPair& record) { return FieldList().RESULT_OF(buffer.size).MEMBER(remote); }

Fields fields(const WritePair& record) { return FieldList().RESULT_OF(buffer.size).MEMBER(remote); }

std::string to_string(const Fields& fields) {
  std::string text;
  for (const Field& field : fields)
    text += format("{}{}: {}", text.empty() ? "" : ", ", field.name, field.value);
  return "{" + text + "}";
}

}  // namespace verbsmith
