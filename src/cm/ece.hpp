// Enhanced connection establishment: the vendor's options that two QPs agree on. rdma_create_qp would see to
// it, but an id's QP is made as any other. librdmacm itself applies the options of an acceptance.
#pragma once

#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>

namespace verbsmith::detail {

/// All come before the id points to the QP, and do nothing where the device or rdma-core has no ECE.

/// For a request's new QP, before it leaves RESET: asks the device for the options that the peer offered.
void take_offered_ece(rdma_cm_id* id, ibv_qp* qp);
/// For a client's QP that is hidden from librdmacm, before it leaves INIT: keeps what the peer accepted.
void take_accepted_ece(rdma_cm_id* id, ibv_qp* qp);
/// Has the id's request or acceptance carry the QP's options.
void announce_ece(rdma_cm_id* id, ibv_qp* qp);

}  // namespace verbsmith::detail
