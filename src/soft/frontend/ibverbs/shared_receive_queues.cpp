// SRQs: basic, XRC and tag-matching.
#include "soft/frontend/ibverbs/call.hpp"
#include "soft/frontend/ibverbs/operations.hpp"
#include "soft/soft.hpp"

namespace verbsmith::soft {
namespace {

Srq::Options options_of(const ContextHandle& context, const ibv_srq_init_attr_ex& wanted) {
  refuse_unknown(wanted.comp_mask, IBV_SRQ_INIT_ATTR_RESERVED - 1, "comp_mask");
  const auto type = (wanted.comp_mask & IBV_SRQ_INIT_ATTR_TYPE) != 0 ? wanted.srq_type : IBV_SRQT_BASIC;
  std::uint32_t needed = IBV_SRQ_INIT_ATTR_PD;
  switch (type) {
    case IBV_SRQT_BASIC: break;
    case IBV_SRQT_XRC: needed |= IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ; break;
    case IBV_SRQT_TM: needed |= IBV_SRQ_INIT_ATTR_TM | IBV_SRQ_INIT_ATTR_CQ; break;
    default: refuse(EINVAL, "{} is not a type of SRQ", static_cast<int>(type));
  }
  Srq::check_type(context.device, type);
  if ((wanted.comp_mask & needed) != needed) {
    refuse(EINVAL, "comp_mask lacks {:#x}, which this type of SRQ needs", needed & ~wanted.comp_mask);
  }
  context.check_owns(PdHandle::of(wanted.pd).context, Domain::kind);
  Srq::Options options{.type = type, .domain = PdHandle::of(wanted.pd).domain.get()};
  if (type != IBV_SRQT_BASIC && wanted.cq != nullptr) {
    context.check_owns(wanted.cq->context, "CQ");
    options.cq = CqHandle::target_of(wanted.cq);
  }
  if (type == IBV_SRQT_XRC) {
    context.check_owns(XrcdHandle::of(wanted.xrcd).context, "XRC domain");
    options.xrc_domain = XrcdHandle::of(wanted.xrcd).domain;
  }
  if (type == IBV_SRQT_TM) options.tags = wanted.tm_cap;
  return options;
}

ibv_srq* create_srq_ex(ibv_context* context, ibv_srq_init_attr_ex* wanted) {
  return pointer_result({"ibv_create_srq", context}, [&]() -> ibv_srq* {
    const ContextHandle& owner = ContextHandle::of(context);
    const Srq::Options options = options_of(owner, *wanted);
    const Allocator& allocator = PdHandle::of(wanted->pd).allocator;
    ReceiveQueue::Storage storage = Srq::allocate(owner.device, options, wanted->attr, allocator);

    const ControlGuard guard;
    if (options.type == IBV_SRQT_XRC)
      options.xrc_domain->name ? guard.runtime().follow_subscriptions() : guard.runtime().join();
    auto* named = new SrqHandle(owner.share(), options, storage);
    if (options.type == IBV_SRQT_XRC) named->xrcd = Use(&XrcdHandle::of(wanted->xrcd));
    named->context = context;
    named->srq_context = wanted->srq_context;
    named->pd = wanted->pd;
    named->handle = named->srq.handle();
    named->allocator = allocator;
    wanted->attr.max_sge = named->srq.query().max_sge;
    return named;
  });
}

int get_srq_num(ibv_srq* handle, std::uint32_t* number) {
  return errno_result(Call::local("ibv_get_srq_num", handle), [&] {
    const Srq& srq = SrqHandle::of(handle).srq;
    if (srq.xrc_domain() == nullptr) refuse(EOPNOTSUPP, "only an XRC SRQ has a number");
    *number = srq.number();
  });
}

int post_srq_recv(ibv_srq* srq, ibv_recv_wr* request, ibv_recv_wr** bad) {
  constexpr const char* call = "ibv_post_srq_recv";
  int error = injected_error(srq->context, call);
  const LockGuard guard;
  if (guard.is_nested()) error = interrupted(call);
  if (error == 0) return SrqHandle::of(srq).srq.post(request, bad);
  *bad = request;
  return error;
}

int post_srq_ops(ibv_srq* handle, ibv_ops_wr* operation, ibv_ops_wr** bad) {
  int result = 0;
  const int error = errno_result(Call::local("ibv_post_srq_ops", handle), [&] {
    Srq& srq = SrqHandle::of(handle).srq;
    if (srq.tags() == nullptr) refuse(EINVAL, "the SRQ is not of the tag-matching type");
    const CallGuard guard;
    result = srq.tags()->post(operation, bad, *srq.cq());
  });
  if (error == 0) return result;
  *bad = operation;
  return error;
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
    SrqHandle& named = SrqHandle::of(handle);
    refuse_unknown(mask, IBV_SRQ_MAX_WR | IBV_SRQ_LIMIT, "srq_attr_mask", EINVAL);
    const bool resizes = (mask & IBV_SRQ_MAX_WR) != 0;
    ReceiveQueue::Storage storage;
    if (resizes) storage = named.srq.allocate_resized(wanted->max_wr, named.allocator);
    const ControlGuard guard;
    named.srq.modify(resizes ? &storage : nullptr,
                     (mask & IBV_SRQ_LIMIT) != 0 ? std::optional(wanted->srq_limit) : std::nullopt);
  });
}

int verbs::query_srq(ibv_srq* handle, ibv_srq_attr* attributes) {
  return errno_result({"ibv_query_srq", handle}, [&] {
    const CallGuard guard;
    *attributes = SrqHandle::of(handle).srq.query();
  });
}

int verbs::destroy_srq(ibv_srq* handle) {
  return errno_result(Call::teardown("ibv_destroy_srq", handle), [&] {
    QueueMemory memory;
    const ControlGuard guard;
    SrqHandle& named = SrqHandle::of(handle);
    named.srq.refuse_if_used("SRQ");
    named.srq.stop_receiving();
    named.owner->events.withdraw(named);
    named.await_acknowledgements(guard.runtime());
    memory = named.srq.retire();
    delete &named;
  });
}

}  // namespace verbsmith::soft
