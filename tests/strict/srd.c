// The efa card, which has SRD in place of RC. test_rules.py runs these on that card alone.

#include "rig.h"

#include <infiniband/efadv.h>

static void connect_srd_pair(void) {
  const unsigned access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ;
  MUST(rig.here = ibv_reg_mr(rig.pd, map(region_size, MAP_PRIVATE), region_size, access));
  MUST(rig.there = ibv_reg_mr(rig.pd, map(region_size, MAP_PRIVATE), region_size, access));
  MUST(rig.cq = ibv_create_cq(rig.context, 256, NULL, NULL, 0));
  struct ibv_qp_init_attr_ex wanted = {.send_cq = rig.cq,
                                       .recv_cq = rig.cq,
                                       .cap = {depth, depth, 1, 1},
                                       .qp_type = IBV_QPT_DRIVER,
                                       .sq_sig_all = 1,
                                       .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
                                       .pd = rig.pd,
                                       .send_ops_flags = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_RDMA_READ};
  struct efadv_qp_init_attr srd = {.driver_qp_type = EFADV_QP_DRIVER_TYPE_SRD};
  MUST(rig.a = rig.b = efadv_create_qp_ex(rig.context, &wanted, &srd, sizeof srd));
  struct ibv_qp_attr to = {.qp_state = IBV_QPS_INIT, .qkey = test_qkey, .port_num = 1};
  MUST(ibv_modify_qp(rig.a, &to, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY) == 0);
  to.qp_state = IBV_QPS_RTR;
  MUST(ibv_modify_qp(rig.a, &to, IBV_QP_STATE) == 0);
  to.qp_state = IBV_QPS_RTS;
  MUST(ibv_modify_qp(rig.a, &to, IBV_QP_STATE | IBV_QP_SQ_PSN) == 0);
  struct ibv_ah_attr address = own_address();
  MUST(rig.ah = ibv_create_ah(rig.pd, &address));
}

/// Sends the start of `rig.here`, or reads into it.
static void post_srd(enum ibv_wr_opcode opcode) {
  struct ibv_qp_ex* qp = ibv_qp_to_qp_ex(rig.a);
  if (opcode == IBV_WR_SEND) post_receive(part(rig.there, page, page));
  ibv_wr_start(qp);
  qp->wr_flags = IBV_SEND_SIGNALED;
  opcode == IBV_WR_SEND ? ibv_wr_send(qp) : ibv_wr_rdma_read(qp, rig.there->rkey, (uintptr_t)rig.there->addr);
  ibv_wr_set_sge(qp, rig.here->lkey, (uintptr_t)rig.here->addr, 1000);
  ibv_wr_set_ud_addr(qp, rig.ah, rig.b->qp_num, test_qkey);
  MUST(ibv_wr_complete(qp) == 0);
}

#define AFTER_SRD(rule, name, opcode, action)         \
  MISTAKE(rule, name) {                               \
    connect_srd_pair();                               \
    post_srd(opcode);                                 \
    TOO_EARLY(opcode == IBV_WR_SEND ? 2 : 1, action); \
  }

AFTER_SRD("buffer-changed", srd_send_changed, IBV_WR_SEND, bytes_of(rig.here)[999] = 1)
AFTER_SRD("buffer-changed", srd_receive_changed, IBV_WR_SEND, bytes_of(rig.there)[page + 2000] = 1)
AFTER_SRD("buffer-freed", srd_read_unmapped, IBV_WR_RDMA_READ, munmap(rig.here->addr, region_size))
AFTER_SRD("region-deregistered", srd_deregistered, IBV_WR_SEND, ibv_dereg_mr(rig.here))
AFTER_SRD("ah-destroyed", srd_handle_destroyed, IBV_WR_SEND, ibv_destroy_ah(rig.ah))
AFTER_SRD("missing-fence", srd_read_forwarded, IBV_WR_RDMA_READ, post_srd(IBV_WR_SEND))
