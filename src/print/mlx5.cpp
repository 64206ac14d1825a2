// The fields of verbsmith::mlx5's structs. Text goes into logs, so a credential shows only its size.
#include "print/field_list.hpp"
#include "verbsmith/mlx5/crypto.hpp"
#include "verbsmith/mlx5/dc.hpp"
#include "verbsmith/mlx5/devx.hpp"
#include "verbsmith/mlx5/devx_events.hpp"
#include "verbsmith/mlx5/flow.hpp"
#include "verbsmith/mlx5/memory_key.hpp"
#include "verbsmith/mlx5/queues.hpp"
#include "verbsmith/mlx5/scheduling.hpp"
#include "verbsmith/mlx5/steering.hpp"
#include "verbsmith/mlx5/vfio.hpp"

namespace verbsmith {

using namespace detail;

Fields fields(const mlx5::CqExtras& record) {
  return FieldList().MEMBER(entry_size).MEMBER(padded).MEMBER(compression);
}

Fields fields(const mlx5::CryptoLoginOptions& record) {
  return FieldList().RESULT_OF(credential.size).MEMBER(credential_id).MEMBER(import_kek_id);
}

Fields fields(const mlx5::DcAddress& record) { return FieldList().MEMBER(qp).MEMBER_IN_HEX(key); }

Fields fields(const mlx5::DcInitiatorOptions& record) {
  FieldList list;
  list.MEMBER(capacity).MEMBER(operations).MEMBER(requests).MEMBER(signal_all).MEMBER(streams);
  list.MEMBER(max_failed_streams).MEMBER(source).MEMBER(mtu).MEMBER(timeout).MEMBER(retry_count);
  return list.MEMBER(rnr_retry).MEMBER(max_rd_atomic).MEMBER(pkey_index).MEMBER(features);
}

Fields fields(const mlx5::DcTargetOptions& record) {
  FieldList list;
  list.MEMBER_IN_HEX(key).MEMBER(access).MEMBER(source).MEMBER(mtu).MEMBER(min_rnr_timer);
  return list.MEMBER(pkey_index).MEMBER(features);
}

Fields fields(const mlx5::DevxEvent& record) {
  return FieldList().MEMBER_IN_HEX(cookie).RESULT_OF(data.size);
}

Fields fields(const mlx5::ExportSizes& record) { return FieldList().MEMBER(var).MEMBER(umem).MEMBER(object); }

Fields fields(const mlx5::FlowMatcherOptions& record) {
  FieldList list;
  list.RESULT_OF(mask.size).MEMBER_IN_HEX(match_criteria_enable).MEMBER(priority).MEMBER(type);
  return list.MEMBER(flags).MEMBER(table_type).MEMBER(ib_port);
}

Fields fields(const mlx5::KeyConfiguration& record) {
  FieldList list;
  list.MEMBER(access).MEMBER(list).MEMBER(interleaved).MEMBER(rounds).POINTEE(signature);
  return list.MEMBER(reset_signature).HAS(crypto);
}

Fields fields(const mlx5::KeyOptions& record) { return FieldList().MEMBER(max_entries).MEMBER(flags); }

Fields fields(const mlx5::LagPort& record) { return FieldList().MEMBER(configured).MEMBER(active); }

Fields fields(const mlx5::NewerCapabilities& record) {
  FieldList list;
  list.MEMBER(max_dc_rd_atom).MEMBER(max_dc_init_rd_atom).MEMBER_IN_HEX(reg_c0.value);
  return list.MEMBER_IN_HEX(reg_c0.mask).MEMBER(max_out_of_order_receives);
}

Fields fields(const mlx5::QpExtras& record) {
  return FieldList().MEMBER(features).MEMBER(requests).MEMBER(max_key_entries);
}

Fields fields(const mlx5::Share& record) { return FieldList().MEMBER(weight).MEMBER(max_mbps); }

Fields fields(const mlx5::Stride& record) { return FieldList().MEMBER(memory).MEMBER(length).MEMBER(skip); }

Fields fields(const mlx5::Striding& record) {
  return FieldList().MEMBER(log_stride_bytes).MEMBER(log_strides).MEMBER(two_byte_shift);
}

Fields fields(const mlx5::UmemOptions& record) {
  return FieldList().MEMBER(access).MEMBER(page_sizes).MEMBER(dmabuf).RESULT_OF(keep_alive.size);
}

Fields fields(const mlx5::VfioOptions& record) {
  return FieldList().MEMBER(pci_name).MEMBER_IN_HEX(flags).MEMBER_IN_HEX(comp_mask);
}

Fields fields(const mlx5::WorkQueueExtras& record) { return FieldList().MEMBER(striding); }

Fields fields(const mlx5::dr::Branch& record) { return FieldList().HAS(destination).HAS(reformat); }

Fields fields(const mlx5::dr::MeterOptions& record) {
  return FieldList().HAS(next_table).MEMBER(active).MEMBER(reg_c_index).RESULT_OF(parameters.size);
}

Fields fields(const mlx5::dr::SamplerOptions& record) {
  return FieldList().MEMBER(ratio).HAS(next_table).RESULT_OF(actions.size).MEMBER_IN_HEX(set_command);
}

}  // namespace verbsmith
