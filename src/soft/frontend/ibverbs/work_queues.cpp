// The work queues and indirection tables of receive-side scaling.
#include "soft/frontend/ibverbs/call.hpp"
#include "soft/frontend/ibverbs/operations.hpp"

namespace verbsmith::soft {
namespace {

int post_recv(ibv_wq* handle, ibv_recv_wr* request, ibv_recv_wr** bad) {
  constexpr const char* call = "ibv_post_wq_recv";
  int error = injected_error(handle->context, call);
  const LockGuard guard;
  if (guard.is_nested()) error = interrupted(call);
  if (error == 0) return WqHandle::of(handle).wq.post(request, bad);
  *bad = request;
  return error;
}

ibv_wq* create_wq(ibv_context* context, ibv_wq_init_attr* wanted) {
  return pointer_result({"ibv_create_wq", context}, [&]() -> ibv_wq* {
    const ContextHandle& owner = ContextHandle::of(context);
    refuse_unknown(wanted->comp_mask, IBV_WQ_INIT_ATTR_FLAGS, "comp_mask");
    if (wanted->wq_type != IBV_WQT_RQ || wanted->cq == nullptr)
      refuse(EINVAL, "a work queue needs the type RQ and a CQ");
    const PdHandle& pd = PdHandle::of(wanted->pd);
    owner.check_owns(pd.context, Domain::kind);
    owner.check_owns(wanted->cq->context, "CQ");
    ReceiveQueue::Storage storage = Wq::allocate(owner.device, wanted->max_wr, wanted->max_sge, pd.allocator);
    wanted->max_sge = storage.max_entries;

    const ControlGuard guard;
    auto* named = new WqHandle(owner.share(), *pd.domain, CqHandle::of(wanted->cq).cq,
                               wanted->comp_mask != 0 ? wanted->create_flags : 0, storage);
    static_cast<ibv_wq&>(*named) = {.context = context,
                                    .wq_context = wanted->wq_context,
                                    .pd = wanted->pd,
                                    .cq = wanted->cq,
                                    .wq_num = named->wq.number(),
                                    .handle = guard.engine().new_handle(),
                                    .post_recv = post_recv};
    return named;
  });
}

int modify_wq(ibv_wq* handle, ibv_wq_attr* wanted) {
  return errno_result({"ibv_modify_wq", handle}, [&] {
    const ControlGuard guard;
    Wq& wq = WqHandle::of(handle).wq;
    wq.modify(*wanted);
    handle->state = wq.state();
  });
}

int destroy_wq(ibv_wq* handle) {
  return errno_result(Call::teardown("ibv_destroy_wq", handle), [&] {
    QueueMemory memory;
    const ControlGuard guard;
    WqHandle& named = WqHandle::of(handle);
    named.wq.refuse_if_used("work queue");
    named.owner->events.withdraw(named);
    named.await_acknowledgements(guard.runtime());
    memory = named.wq.retire();
    delete &named;
  });
}

ibv_rwq_ind_table* create_table(ibv_context* context, ibv_rwq_ind_table_init_attr* wanted) {
  return pointer_result({"ibv_create_rwq_ind_table", context}, [&]() -> ibv_rwq_ind_table* {
    const ContextHandle& owner = ContextHandle::of(context);
    IndirectionTable::check_size(owner.device, wanted->log_ind_tbl_size);
    refuse_unknown(wanted->comp_mask, 0, "comp_mask");
    std::vector<Wq*> queues;
    for (ibv_wq* wq : std::span(wanted->ind_tbl, std::size_t{1} << wanted->log_ind_tbl_size)) {
      if (wq == nullptr) refuse(EINVAL, "entry {} of the indirection table is null", queues.size());
      owner.check_owns(wq->context, "work queue");
      queues.push_back(&WqHandle::of(wq).wq);
    }
    const ControlGuard guard;
    const auto handle = static_cast<int>(guard.engine().new_handle());
    return new IndirectionTableHandle{{context, handle, handle}, owner.share(), {owner.device, queues}};
  });
}

int destroy_table(ibv_rwq_ind_table* handle) {
  return errno_result(Call::teardown("ibv_destroy_rwq_ind_table", handle), [&] {
    const ControlGuard guard;
    auto* named = static_cast<IndirectionTableHandle*>(handle);
    named->table.refuse_if_used("indirection table");
    delete named;
  });
}

}  // namespace

void offer_work_queues(verbs_context& table) {
  table.create_wq = create_wq;
  table.modify_wq = modify_wq;
  table.destroy_wq = destroy_wq;
  table.create_rwq_ind_table = create_table;
  table.destroy_rwq_ind_table = destroy_table;
}

}  // namespace verbsmith::soft
