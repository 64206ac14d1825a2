// SRQs: basic, XRC and tag-matching.
#include "rules/rules.hpp"
#include "soft/device/shared_queues.hpp"
#include "soft/fault/call.hpp"
#include "soft/soft.hpp"
#include "soft/verbs/operations.hpp"

namespace verbsmith::soft {
namespace {

void check_attributes(const Context& context, const ibv_srq_init_attr_ex& wanted, ibv_srq_type type) {
  const Device& device = context.device;
  const auto& tags = device.profile.attributes.tm_caps;
  refuse_unknown(wanted.comp_mask, IBV_SRQ_INIT_ATTR_RESERVED - 1, "comp_mask");
  device.require(device.limits().max_srq != 0, "shared receive queues");
  std::uint32_t needed = IBV_SRQ_INIT_ATTR_PD;
  switch (type) {
    case IBV_SRQT_BASIC: break;
    case IBV_SRQT_XRC:
      device.require(device.has(IBV_DEVICE_XRC), "XRC");
      needed |= IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ;
      break;
    case IBV_SRQT_TM:
      device.require(tags.max_num_tags != 0, "tag matching");
      needed |= IBV_SRQ_INIT_ATTR_TM | IBV_SRQ_INIT_ATTR_CQ;
      break;
    default: refuse(EINVAL, "{} is not a type of SRQ", static_cast<int>(type));
  }
  if ((wanted.comp_mask & needed) != needed) {
    refuse(EINVAL, "comp_mask lacks {:#x}, which this type of SRQ needs", needed & ~wanted.comp_mask);
  }
  context.check_owns(Pd::of(wanted.pd).context, "protection domain");
  if (type != IBV_SRQT_BASIC) {
    if (wanted.cq == nullptr) refuse(EINVAL, "this type of SRQ needs a CQ");
    context.check_owns(wanted.cq->context, "CQ");
  }
  if (type == IBV_SRQT_XRC) context.check_owns(Xrcd::of(wanted.xrcd).context, "XRC domain");
  if (type == IBV_SRQT_TM &&
      (wanted.tm_cap.max_num_tags - 1 >= tags.max_num_tags || wanted.tm_cap.max_ops - 1 >= tags.max_ops)) {
    refuse(EINVAL, "max_num_tags {} and max_ops {} must be 1 to {} and 1 to {}", wanted.tm_cap.max_num_tags,
           wanted.tm_cap.max_ops, tags.max_num_tags, tags.max_ops);
  }
  refuse_if(rules::srq_capacity_fault({wanted.attr.max_wr, wanted.attr.max_sge, 0}, device.limits()));
}

ibv_srq* create_srq_ex(ibv_context* context, ibv_srq_init_attr_ex* wanted) {
  return pointer_result({"ibv_create_srq", context}, [&]() -> ibv_srq* {
    Context& owner = Context::of(context);
    const auto type = (wanted->comp_mask & IBV_SRQ_INIT_ATTR_TYPE) != 0 ? wanted->srq_type : IBV_SRQT_BASIC;
    check_attributes(owner, *wanted, type);
    const Pd& pd = Pd::of(wanted->pd);
    const std::uint32_t max_entries = std::max(wanted->attr.max_sge, 1U);
    QueueMemory memory = ReceiveQueue::allocate(pd.allocator, wanted->attr.max_wr, max_entries);

    const ControlTurn turn;
    auto srq = std::make_unique<Srq>();
    srq->owner = owner.share();
    srq->quota = claim(owner.device.srqs, owner.device.limits().max_srq, "max_srq");
    srq->domain = pd.use();
    if (type != IBV_SRQT_BASIC) srq->cq = Use(&Cq::of(wanted->cq));
    if (type == IBV_SRQT_TM) srq->tags.emplace(wanted->tm_cap.max_num_tags, wanted->tm_cap.max_ops);
    if (type == IBV_SRQT_XRC) {
      srq->xrcd = Use(&Xrcd::of(wanted->xrcd));
      srq->number = Srq::numbers().add(turn.node.join(), *srq);
    }
    srq->context = context;
    srq->srq_context = wanted->srq_context;
    srq->pd = wanted->pd;
    srq->handle = HandleTable::new_handle();
    srq->allocator = pd.allocator;
    srq->queue.protection = pd.domain->protection;
    srq->queue.max_entries = wanted->attr.max_sge = max_entries;
    srq->queue.move_to(memory, wanted->attr.max_wr);
    return srq.release();
  });
}

int get_srq_num(ibv_srq* srq, std::uint32_t* number) {
  return errno_result(Call::local("ibv_get_srq_num", srq), [&] {
    if (!Srq::of(srq).xrcd) refuse(EOPNOTSUPP, "only an XRC SRQ has a number");
    *number = Srq::of(srq).number;
  });
}

int post_srq_recv(ibv_srq* srq, ibv_recv_wr* request, ibv_recv_wr** bad) {
  constexpr const char* call = "ibv_post_srq_recv";
  int error = verb_error(srq->context, call);
  const Turn turn;
  if (turn.is_nested) error = interrupted(call);
  if (error == 0) return Srq::of(srq).queue.post(request, bad, call);
  *bad = request;
  return error;
}

int post_srq_ops(ibv_srq* handle, ibv_ops_wr* operation, ibv_ops_wr** bad) {
  Srq& srq = Srq::of(handle);
  const int error = errno_result(Call::local("ibv_post_srq_ops", handle), [&] {
    if (!srq.tags) refuse(EINVAL, "the SRQ is not of the tag-matching type");
  });
  if (error != 0) {
    *bad = operation;
    return error;
  }
  const Turn turn;
  return srq.tags->post(operation, bad, *srq.cq);
}

}  // namespace

void offer_shared_receive_queues(verbs_context& table) {
  table.create_srq_ex = create_srq_ex;
  table.get_srq_num = get_srq_num;
  table.post_srq_ops = post_srq_ops;
  table.context.ops.post_srq_recv = post_srq_recv;
}

ibv_srq* verbs::create_srq(ibv_pd* pd, ibv_srq_init_attr* given) {
  ibv_srq_init_attr_ex wanted{
      .srq_context = given->srq_context, .attr = given->attr, .comp_mask = IBV_SRQ_INIT_ATTR_PD, .pd = pd};
  ibv_srq* srq = create_srq_ex(pd->context, &wanted);
  given->attr = wanted.attr;
  return srq;
}

int verbs::modify_srq(ibv_srq* handle, ibv_srq_attr* wanted, int mask) {
  return errno_result({"ibv_modify_srq", handle}, [&] {
    Srq& srq = Srq::of(handle);
    const Device& device = srq.owner->device;
    refuse_unknown(mask, IBV_SRQ_MAX_WR | IBV_SRQ_LIMIT, "srq_attr_mask", EINVAL);
    const bool resizes = (mask & IBV_SRQ_MAX_WR) != 0;
    QueueMemory memory;
    if (resizes) {
      device.require(device.has(IBV_DEVICE_SRQ_RESIZE), "resizing an SRQ");
      refuse_if(rules::srq_capacity_fault({wanted->max_wr, srq.queue.max_entries, 0}, device.limits()));
      memory = ReceiveQueue::allocate(srq.allocator, wanted->max_wr, srq.queue.max_entries);
    }
    const ControlTurn turn;
    const std::uint32_t depth = resizes ? wanted->max_wr : srq.queue.depth;
    const std::uint32_t limit = (mask & IBV_SRQ_LIMIT) != 0 ? wanted->srq_limit : srq.limit;
    if (limit > depth) refuse(EINVAL, "srq_limit is {}, and max_wr is {}", limit, depth);
    if (srq.queue.slots_in_use > depth) {
      refuse(EINVAL, "the SRQ holds {} receives, which do not fit in {}", srq.queue.slots_in_use, depth);
    }
    if (resizes) srq.queue.move_to(memory, depth);
    srq.limit = limit;
  });
}

int verbs::query_srq(ibv_srq* handle, ibv_srq_attr* attributes) {
  return errno_result({"ibv_query_srq", handle}, [&] {
    const Turn turn;
    const Srq& srq = Srq::of(handle);
    *attributes = {srq.queue.depth, srq.queue.max_entries, srq.limit};
  });
}

int verbs::destroy_srq(ibv_srq* handle) {
  return errno_result(Call::teardown("ibv_destroy_srq", handle), [&] {
    QueueMemory memory;
    const ControlTurn turn;
    Srq& srq = Srq::of(handle);
    refuse_if_used(srq.users, "SRQ");
    Srq::numbers().remove(srq.number, srq);
    srq.owner->events.withdraw(srq);
    srq.await_acknowledgements(turn.node);
    if (srq.cq) {
      srq.cq->purge_if([&](const Completion& completion) {
        return completion.slots_in_use == &srq.queue.slots_in_use ||
               (srq.tags && completion.slots_in_use == &srq.tags->operations_unpolled);
      });
    }
    memory = srq.queue.release_memory();
    delete &srq;
  });
}

}  // namespace verbsmith::soft
