// The state changes of the QP that an id manages. They need the manager's lock.
#pragma once

#include "soft/frontend/rdmacm/id.hpp"

namespace verbsmith::soft::cm {

/// Takes the id's QP to RTS on the terms that the two sides have offered.
void make_qp_ready(const Id& id);

/// Takes the id's QP, if it has one, to the error state.
void fail_qp(const Id& id);

/// Whether the QP of the connection has completions on a CQ that the application last saw empty.
bool has_unseen_completions(const Id& id);

}  // namespace verbsmith::soft::cm
