// The verbs that rdma-core's inline functions reach through a context's tables. Each file fills in its own.
#pragma once

#include <infiniband/verbs.h>

namespace verbsmith::soft {

void offer_queries(verbs_context& table);
void offer_domains(verbs_context& table);
void offer_xrc_domains(verbs_context& table);
void offer_regions(verbs_context& table);
void offer_device_memory(verbs_context& table);
void offer_completion_queues(verbs_context& table);
void offer_polling(verbs_context& table);
void offer_queue_pairs(verbs_context& table);
void offer_rate_limits(verbs_context& table);
void offer_posting(verbs_context& table);
void offer_shared_receive_queues(verbs_context& table);
void offer_work_queues(verbs_context& table);
void offer_flows(verbs_context& table);

class Qp;

/// For strict mode, after a post has failed with ENOMEM. It takes the lock.
void check_full_queue(const Qp& qp, bool is_send_queue) noexcept;

/// Fills in the polling functions of an extended CQ.
void offer_extended_polling(ibv_cq_ex& cq);

}  // namespace verbsmith::soft
