#include "verbsmith/work_queue.hpp"

#include <bit>

#include "verbs/bypass.hpp"
#include "verbs/creators.hpp"
#include "verbs/explain.hpp"
#include "verbs/resource.hpp"
#include "verbsmith/context.hpp"
#include "verbsmith/protection_domain.hpp"
#include "verbsmith/queue_pair.hpp"

namespace verbsmith {

using namespace detail;

ibv_wq_init_attr detail::plan_work_queue(const ProtectionDomain& pd, const WorkQueueOptions& options) {
  ibv_wq_init_attr attributes{.wq_context = options.user_context,
                              .wq_type = IBV_WQT_RQ,
                              .max_wr = options.max_wr,
                              .max_sge = options.max_sge,
                              .pd = live(pd),
                              .cq = options.cq.native(),
                              .create_flags = to_native(options.flags)};
  if (options.flags != WorkQueueFlags::none) attributes.comp_mask = IBV_WQ_INIT_ATTR_FLAGS;
  return attributes;
}

WorkQueue ProtectionDomain::create_work_queue(const WorkQueueOptions& options) const {
  ibv_wq_init_attr attributes = plan_work_queue(*this, options);
  return context().create_work_queue(attributes, {*this, options.cq});
}

WorkQueue detail::create_work_queue_with(const WorkQueueCreator& creator, const Context& context,
                                         ibv_wq_init_attr& attributes, Parents parents) {
  if (attributes.pd == nullptr || attributes.cq == nullptr) {
    throw Error(EINVAL, "a work queue needs a protection domain and a CQ");
  }
  require_own(live(context), attributes.pd, "protection domain");
  require_own(context.native(), attributes.cq, "CQ");
  if (ibv_wq* queue =
          creator.create ? creator.create(attributes) : ibv_create_wq(context.native(), &attributes)) {
    auto result = WorkQueue::adopt(queue, with(std::move(parents), context));
    refuse_bypassed_cq(result, attributes.cq, "a work queue");
    return result;
  }
  throw Failure(see_errno).explained(context.native(), "create a work queue", [&] {
    if (Problem problem = creator.explain ? creator.explain() : std::nullopt) return problem;
    return rules::qp_capacity_problem({.max_recv_wr = attributes.max_wr, .max_recv_sge = attributes.max_sge},
                                      true, context.query_device());
  });
}

WorkQueue Context::create_work_queue(ibv_wq_init_attr& attributes, Parents parents) const {
  return create_work_queue_with({}, *this, attributes, std::move(parents));
}

ProtectionDomain WorkQueue::pd() const { return parent_of<ProtectionDomain>(*this, live(*this)->pd); }

CompletionQueue WorkQueue::cq() const { return parent_of<CompletionQueue>(*this, live(*this)->cq); }

void WorkQueue::move_to(WorkQueueState state) const {
  modify({.attr_mask = IBV_WQ_ATTR_STATE, .wq_state = static_cast<ibv_wq_state>(state)});
}

void WorkQueue::modify(ibv_wq_attr attributes) const {
  ibv_wq* queue = live(*this);
  release_cq_lock();
  check(ibv_modify_wq(queue, &attributes), queue->context, "modify a work queue");
}

IndirectionTable Context::create_indirection_table(std::span<const WorkQueue> queues) const {
  if (!std::has_single_bit(queues.size())) {
    throw Error(EINVAL, format("an indirection table needs a power of two of queues, not {}", queues.size()));
  }
  std::vector<ibv_wq*> table;
  table.reserve(queues.size());
  for (const WorkQueue& queue : queues) table.push_back(live(queue));
  const auto log_size = static_cast<std::uint32_t>(std::countr_zero(queues.size()));
  return create_indirection_table({.log_ind_tbl_size = log_size, .ind_tbl = table.data()},
                                  Parents(queues.begin(), queues.end()));
}

IndirectionTable Context::create_indirection_table(ibv_rwq_ind_table_init_attr attributes,
                                                   Parents parents) const {
  ibv_rwq_ind_table* table =
      check(ibv_create_rwq_ind_table(live(*this), &attributes), native(), "create an indirection table");
  return IndirectionTable::adopt(table, with(std::move(parents), *this));
}

Context IndirectionTable::context() const { return parent_of<Context>(*this, live(*this)->context); }

QueuePair IndirectionTable::create_qp(const ProtectionDomain& pd, HashFields fields,
                                      std::span<const std::uint8_t> key) const {
  if (key.size() > UINT8_MAX) {
    throw Error(EINVAL, format("the hash key has {} bytes, but may have at most {}", key.size(), UINT8_MAX));
  }
  ibv_qp_init_attr_ex attributes{
      .qp_type = IBV_QPT_RAW_PACKET,
      .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_IND_TABLE | IBV_QP_INIT_ATTR_RX_HASH,
      .pd = live(pd),
      .rwq_ind_tbl = live(*this),
      .rx_hash_conf = {IBV_RX_HASH_FUNC_TOEPLITZ, static_cast<std::uint8_t>(key.size()),
                       const_cast<std::uint8_t*>(key.data()), to_native(fields)}};
  return context().create_qp(attributes, {pd, *this});
}

}  // namespace verbsmith
