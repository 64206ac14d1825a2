// What the two ways of posting sends share.
#pragma once

#include "soft/device/queue_pair.hpp"

namespace verbsmith::soft {

/// Posts a whole chain, or none of it. Returns an errno.
int post_all_or_none(Qp& qp, const ibv_send_wr* chain) noexcept;

/// Staging for the `ibv_wr_*` calls. Make and destroy it without the node's lock.
std::unique_ptr<SendBatch> make_send_batch(const Allocator& allocator, ibv_qp_type type,
                                           const ibv_qp_cap& capacity, std::uint32_t max_tso_header,
                                           std::uint64_t operations);

/// Fills in the `ibv_wr_*` functions of a QP that has a batch.
void offer_send_batch(ibv_qp_ex& qp);

}  // namespace verbsmith::soft
