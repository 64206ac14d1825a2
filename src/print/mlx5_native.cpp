// The fields of libmlx5's structs. Text goes into logs, so keys, key tags, tweaks, credentials and a key's
// opaque data are left out.
#include "print/field_list.hpp"
#include "verbsmith/mlx5/device.hpp"

namespace verbsmith {

using namespace detail;

Fields fields(const mlx5dv_ah& record) { return FieldList().MEMBER(av).MEMBER_IN_HEX(comp_mask); }

Fields fields(const mlx5dv_clock_info& record) {
  FieldList list;
  return list.MEMBER(nsec).MEMBER(last_cycles).MEMBER(frac).MEMBER(mult).MEMBER(shift).MEMBER_IN_HEX(mask);
}

Fields fields(const mlx5dv_cq& record) {
  FieldList list;
  list.MEMBER(buf).MEMBER(dbrec).MEMBER(cqe_cnt).MEMBER(cqe_size).MEMBER(cq_uar).MEMBER(cqn);
  return list.MEMBER_IN_HEX(comp_mask);
}

Fields fields(const mlx5dv_crypto_attr& record) {
  FieldList list;
  list.MEMBER(crypto_standard).MEMBER(encrypt_on_tx).MEMBER(signature_crypto_order);
  return list.MEMBER(data_unit_size).HAS(dek).MEMBER_IN_HEX(comp_mask);
}

Fields fields(const mlx5dv_crypto_login_attr& record) {
  return FieldList().MEMBER(credential_id).MEMBER(import_kek_id).MEMBER_IN_HEX(comp_mask);
}

Fields fields(const mlx5dv_dek_attr& record) { return FieldList().MEMBER(state).MEMBER_IN_HEX(comp_mask); }

Fields fields(const mlx5dv_dek_init_attr& record) {
  FieldList list;
  return list.MEMBER(key_size).MEMBER(has_keytag).MEMBER(key_purpose).HAS(pd).MEMBER_IN_HEX(comp_mask);
}

Fields fields(const mlx5dv_dm& record) {
  return FieldList().MEMBER(buf).MEMBER(length).MEMBER_IN_HEX(comp_mask).MEMBER_IN_HEX(remote_va);
}

Fields fields(const mlx5dv_dr_matcher_layout& record) {
  return FieldList().MEMBER_IN_HEX(flags).MEMBER(log_num_of_rules_hint);
}

Fields fields(const mlx5dv_mkey_conf_attr& record) {
  return FieldList().MEMBER_IN_HEX(conf_flags).MEMBER_IN_HEX(comp_mask);
}

Fields fields(const mlx5dv_mkey_err& record) {
  FieldList list;
  list.MEMBER(err_type);
  if (record.err_type == MLX5DV_MKEY_NO_ERR) return list;
  return list.MEMBER_IN_HEX(err.sig.actual_value)
      .MEMBER_IN_HEX(err.sig.expected_value)
      .MEMBER(err.sig.offset);
}

Fields fields(const mlx5dv_pd& record) { return FieldList().MEMBER(pdn).MEMBER_IN_HEX(comp_mask); }

Fields fields(const mlx5dv_port& record) {
  FieldList list;
  list.MEMBER_IN_HEX(flags).MEMBER(vport).MEMBER(vport_vhca_id).MEMBER(esw_owner_vhca_id);
  list.MEMBER_IN_HEX(vport_steering_icm_rx).MEMBER_IN_HEX(vport_steering_icm_tx);
  return list.MEMBER_IN_HEX(reg_c0.value).MEMBER_IN_HEX(reg_c0.mask);
}

Fields fields(const mlx5dv_qp& record) {
  FieldList list;
  list.MEMBER(dbrec).MEMBER(sq.buf).MEMBER(sq.wqe_cnt).MEMBER(sq.stride).MEMBER(rq.buf);
  list.MEMBER(rq.wqe_cnt).MEMBER(rq.stride).MEMBER(bf.reg).MEMBER(bf.size).MEMBER_IN_HEX(comp_mask);
  list.MEMBER(uar_mmap_offset).MEMBER(tirn).MEMBER(tisn).MEMBER(rqn).MEMBER(sqn);
  return list.MEMBER_IN_HEX(tir_icm_addr);
}

Fields fields(const mlx5dv_rwq& record) {
  return FieldList().MEMBER(buf).MEMBER(dbrec).MEMBER(wqe_cnt).MEMBER(stride).MEMBER_IN_HEX(comp_mask);
}

Fields fields(const mlx5dv_sig_block_attr& record) {
  FieldList list;
  list.POINTEE(mem).POINTEE(wire).MEMBER_IN_HEX(flags).MEMBER_IN_HEX(check_mask);
  return list.MEMBER_IN_HEX(copy_mask).MEMBER_IN_HEX(comp_mask);
}

Fields fields(const mlx5dv_sig_block_domain& record) {
  FieldList list;
  list.MEMBER(sig_type).MEMBER(block_size).MEMBER_IN_HEX(comp_mask);
  return record.sig_type == MLX5DV_SIG_TYPE_CRC ? list.POINTEE(sig.crc) : list.POINTEE(sig.dif);
}

Fields fields(const mlx5dv_sig_crc& record) { return FieldList().MEMBER(type).MEMBER_IN_HEX(seed); }

Fields fields(const mlx5dv_sig_t10dif& record) {
  FieldList list;
  list.MEMBER(bg_type).MEMBER_IN_HEX(bg).MEMBER_IN_HEX(app_tag).MEMBER_IN_HEX(ref_tag);
  return list.MEMBER_IN_HEX(flags);
}

Fields fields(const mlx5dv_srq& record) {
  FieldList list;
  list.MEMBER(buf).MEMBER(dbrec).MEMBER(stride).MEMBER(head).MEMBER(tail).MEMBER_IN_HEX(comp_mask);
  return list.MEMBER(srqn);
}

}  // namespace verbsmith
