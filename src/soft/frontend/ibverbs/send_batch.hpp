// The extended QP's `ibv_wr_*` calls.
#pragma once

#include "soft/frontend/ibverbs/handles.hpp"

namespace verbsmith::soft {

/// Make and destroy it without the engine's lock. `operations` has ibv_qp_create_send_ops_flags.
std::unique_ptr<SendBatch> make_send_batch(const Allocator& allocator, const QpOptions& granted,
                                           std::uint64_t operations);

/// Fills in the `ibv_wr_*` functions of a QP that has a batch.
void offer_send_batch(QpHandle& qp);

}  // namespace verbsmith::soft
