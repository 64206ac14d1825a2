// Making an id, and giving it a port.
#pragma once

#include "soft/frontend/rdmacm/id.hpp"

namespace verbsmith::soft::cm {

/// `rdma_create_id`, with a QP type other than the port space's usual one.
int create_typed_id(rdma_event_channel* channel, rdma_cm_id** result, void* context, rdma_port_space space,
                    ibv_qp_type type);

ibv_qp_type usual_qp_type(int space);

}  // namespace verbsmith::soft::cm
