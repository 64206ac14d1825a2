// The work queues and indirection tables of receive-side scaling.
#include "soft/device/shared_queues.hpp"
#include "soft/fault/call.hpp"
#include "soft/verbs/operations.hpp"

namespace verbsmith::soft {
namespace {

// Slot 0 is no node's, so a work queue's number is never that of a QP on the same CQ.
NumberTable<Wq>& numbers() {
  static auto& table = *new NumberTable<Wq>;
  return table;
}

void check_flags(const Device& device, std::uint32_t flags) {
  const bool can_strip =
      (device.profile.attributes.raw_packet_caps & IBV_RAW_PACKET_CAP_CVLAN_STRIPPING) != 0;
  refuse_unknown(flags, can_strip ? unsigned{IBV_WQ_FLAGS_CVLAN_STRIPPING} : 0, "the work queue flags");
}

void empty_out(Wq& wq) {
  wq.completions->purge(wq.wq_num);
  wq.queue.clear();
}

int post_recv(ibv_wq* handle, ibv_recv_wr* request, ibv_recv_wr** bad) {
  constexpr const char* call = "ibv_post_wq_recv";
  int error = verb_error(handle->context, call);
  const Turn turn;
  if (turn.is_nested) error = interrupted(call);
  Wq& wq = Wq::of(handle);
  if (error == 0 && wq.current_state == IBV_WQS_RESET)
    error = errno_result(call, [] { refuse(EINVAL, "the work queue is in RESET, and this needs RDY"); });
  if (error != 0) {
    *bad = request;
    return error;
  }
  error = wq.queue.post(request, bad, call);
  if (wq.current_state == IBV_WQS_ERR) wq.queue.flush(*wq.completions, wq.wq_num);
  return error;
}

ibv_wq* create_wq(ibv_context* context, ibv_wq_init_attr* wanted) {
  return pointer_result({"ibv_create_wq", context}, [&]() -> ibv_wq* {
    Context& owner = Context::of(context);
    Device& device = owner.device;
    const auto& limits = device.limits();
    device.require(device.profile.attributes.max_wq_type_rq != 0, "work queues");
    refuse_unknown(wanted->comp_mask, IBV_WQ_INIT_ATTR_FLAGS, "comp_mask");
    const std::uint32_t flags = wanted->comp_mask != 0 ? wanted->create_flags : 0;
    check_flags(device, flags);
    if (wanted->wq_type != IBV_WQT_RQ || wanted->cq == nullptr)
      refuse(EINVAL, "a work queue needs the type RQ and a CQ");
    const Pd& pd = Pd::of(wanted->pd);
    owner.check_owns(pd.context, "protection domain");
    owner.check_owns(wanted->cq->context, "CQ");
    if (wanted->max_wr - 1 >= static_cast<unsigned>(limits.max_qp_wr) ||
        wanted->max_sge > static_cast<unsigned>(limits.max_sge)) {
      refuse(EINVAL, "max_wr {} and max_sge {} must be within max_qp_wr {} and max_sge {}", wanted->max_wr,
             wanted->max_sge, limits.max_qp_wr, limits.max_sge);
    }
    wanted->max_sge = std::max(wanted->max_sge, 1U);
    QueueMemory memory = ReceiveQueue::allocate(pd.allocator, wanted->max_wr, wanted->max_sge);

    const ControlTurn turn;
    auto wq = std::make_unique<Wq>();
    wq->owner = owner.share();
    wq->quota = claim(device.wqs, device.profile.attributes.max_wq_type_rq, "max_wq_type_rq");
    wq->domain = pd.use();
    wq->completions = Use(&Cq::of(wanted->cq));
    static_cast<ibv_wq&>(*wq) = {.context = context,
                                 .wq_context = wanted->wq_context,
                                 .pd = wanted->pd,
                                 .cq = wanted->cq,
                                 .wq_num = numbers().add(0, *wq),
                                 .handle = HandleTable::new_handle(),
                                 .post_recv = post_recv};
    wq->strips_vlan = flags != 0;
    wq->queue.protection = pd.domain->protection;
    wq->queue.max_entries = wanted->max_sge;
    wq->queue.move_to(memory, wanted->max_wr);
    return wq.release();
  });
}

int modify_wq(ibv_wq* handle, ibv_wq_attr* wanted) {
  return errno_result({"ibv_modify_wq", handle}, [&] {
    const ControlTurn turn;
    Wq& wq = Wq::of(handle);
    const auto has = [&](unsigned field) { return (wanted->attr_mask & field) != 0; };
    refuse_unknown(wanted->attr_mask, IBV_WQ_ATTR_RESERVED - 1, "attr_mask", EINVAL);
    const ibv_wq_state from = wq.current_state;
    const ibv_wq_state to = has(IBV_WQ_ATTR_STATE) ? wanted->wq_state : from;
    if (has(IBV_WQ_ATTR_CURR_STATE) && wanted->curr_wq_state != from)
      refuse(EINVAL, "curr_wq_state is not the queue's state");
    if (static_cast<unsigned>(to) > IBV_WQS_ERR || (from == IBV_WQS_ERR && to == IBV_WQS_RDY) ||
        (from == IBV_WQS_RESET && to == IBV_WQS_ERR)) {
      refuse(EINVAL, "a work queue cannot go from state {} to {}", static_cast<int>(from),
             static_cast<int>(to));
    }
    if (has(IBV_WQ_ATTR_FLAGS) && wanted->flags_mask != 0) {
      check_flags(wq.owner->device, wanted->flags_mask);
      wq.strips_vlan = (wanted->flags & wanted->flags_mask) != 0;
    }
    wq.state = wq.current_state = to;
    if (to == IBV_WQS_RESET) empty_out(wq);
    if (to == IBV_WQS_ERR) wq.queue.flush(*wq.completions, wq.wq_num);
  });
}

int destroy_wq(ibv_wq* handle) {
  return errno_result(Call::teardown("ibv_destroy_wq", handle), [&] {
    QueueMemory memory;
    const ControlTurn turn;
    Wq& wq = Wq::of(handle);
    refuse_if_used(wq.users, "work queue");
    wq.owner->events.withdraw(wq);
    wq.await_acknowledgements(turn.node);
    empty_out(wq);
    numbers().remove(wq.wq_num, wq);
    memory = wq.queue.release_memory();
    delete &wq;
  });
}

ibv_rwq_ind_table* create_table(ibv_context* context, ibv_rwq_ind_table_init_attr* wanted) {
  return pointer_result({"ibv_create_rwq_ind_table", context}, [&]() -> ibv_rwq_ind_table* {
    Context& owner = Context::of(context);
    const auto& limits = owner.device.profile.attributes.rss_caps;
    owner.device.require(limits.max_rwq_indirection_tables != 0, "RSS");
    refuse_unknown(wanted->comp_mask, 0, "comp_mask");
    if (wanted->log_ind_tbl_size >=
        static_cast<unsigned>(std::bit_width(limits.max_rwq_indirection_table_size))) {
      refuse(EINVAL, "log_ind_tbl_size is {}, and a table holds at most {} queues", wanted->log_ind_tbl_size,
             limits.max_rwq_indirection_table_size);
    }
    const ControlTurn turn;
    auto table = std::make_unique<IndirectionTable>();
    table->owner = owner.share();
    table->quota = claim(owner.device.indirection_tables, limits.max_rwq_indirection_tables,
                         "max_rwq_indirection_tables");
    for (ibv_wq* wq : std::span(wanted->ind_tbl, std::size_t{1} << wanted->log_ind_tbl_size)) {
      if (wq == nullptr) refuse(EINVAL, "entry {} of the indirection table is null", table->queues.size());
      owner.check_owns(wq->context, "work queue");
      table->queues.emplace_back(&Wq::of(wq));
    }
    table->context = context;
    table->ind_tbl_num = table->ind_tbl_handle = static_cast<int>(HandleTable::new_handle());
    return table.release();
  });
}

int destroy_table(ibv_rwq_ind_table* handle) {
  return errno_result(Call::teardown("ibv_destroy_rwq_ind_table", handle), [&] {
    const ControlTurn turn;
    auto* table = static_cast<IndirectionTable*>(handle);
    refuse_if_used(table->users, "indirection table");
    delete table;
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
