// How an id's QP follows its multicast memberships. Both functions need the manager's lock.
#pragma once

#include "soft/frontend/rdmacm/id.hpp"

namespace verbsmith::soft::cm {

/// Attaches the id's QP, if it has one and is a full member of the group.
void attach_to_group(Id& id, const ibv_gid& gid);

void detach_from_group(const rdma_cm_id& id, Membership& membership);

}  // namespace verbsmith::soft::cm
