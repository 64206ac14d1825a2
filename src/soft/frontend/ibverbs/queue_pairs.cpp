// Making, opening and destroying QPs.
#include "soft/frontend/ibverbs/call.hpp"
#include "soft/frontend/ibverbs/operations.hpp"
#include "soft/frontend/ibverbs/send_batch.hpp"
#include "soft/soft.hpp"
#include "soft/strict/strict.hpp"

namespace verbsmith::soft {
namespace {

constexpr std::uint32_t known_fields = (IBV_QP_INIT_ATTR_SEND_OPS_FLAGS << 1) - 1;

/// An older caller's struct ends before some of the members, so only those in its mask may be read.
QpOptions options_of(const ibv_qp_init_attr_ex& given) {
  refuse_unknown(given.comp_mask, known_fields, "comp_mask");
  const auto has = [&](unsigned field) { return (given.comp_mask & field) != 0; };
  if (has(IBV_QP_INIT_ATTR_IND_TABLE) &&
      (given.recv_cq != nullptr || given.srq != nullptr || given.cap.max_recv_wr != 0 ||
       given.cap.max_recv_sge != 0 || has(IBV_QP_INIT_ATTR_SEND_OPS_FLAGS))) {
    refuse(EINVAL,
           "an RSS QP has no queues, so it takes no recv_cq, srq, receive capacity or send_ops_flags");
  }
  QpOptions options{.type = given.qp_type, .capacity = given.cap, .signals_all = given.sq_sig_all != 0};
  if (has(IBV_QP_INIT_ATTR_CREATE_FLAGS)) options.create_flags = given.create_flags;
  if (has(IBV_QP_INIT_ATTR_SEND_OPS_FLAGS) && (given.send_ops_flags & IBV_QP_EX_WITH_TSO) != 0)
    options.max_tso_header = 0;
  if (has(IBV_QP_INIT_ATTR_MAX_TSO_HEADER)) options.max_tso_header = given.max_tso_header;
  if (has(IBV_QP_INIT_ATTR_IND_TABLE)) options.hash.emplace();
  if (has(IBV_QP_INIT_ATTR_RX_HASH)) options.hash = given.rx_hash_conf;
  return options;
}

/// The objects that a QP of the given type uses. Programs leave the other members unset.
struct Parents {
  Parents(const ContextHandle& context, const ibv_qp_init_attr_ex& given) {
    const auto has = [&](unsigned field) { return (given.comp_mask & field) != 0; };
    const auto owned = [&](auto* parent, const char* what) {
      if (parent != nullptr) context.check_owns(parent->context, what);
      return parent;
    };
    if (has(IBV_QP_INIT_ATTR_XRCD)) xrcd = static_cast<XrcdHandle*>(owned(given.xrcd, "domain for XRC"));
    if (has(IBV_QP_INIT_ATTR_IND_TABLE))
      table = static_cast<IndirectionTableHandle*>(owned(given.rwq_ind_tbl, "table of work queues"));
    if (given.qp_type == IBV_QPT_XRC_RECV) return;
    xrcd = nullptr;
    if (has(IBV_QP_INIT_ATTR_PD)) pd = static_cast<PdHandle*>(owned(given.pd, Domain::kind));
    if (table != nullptr) return;
    send_cq = owned(given.send_cq, "send CQ");
    if (given.qp_type == IBV_QPT_XRC_SEND) return;
    receive_cq = owned(given.recv_cq, "receive CQ");
    srq = static_cast<SrqHandle*>(owned(given.srq, "shared receive queue"));
  }

  void add_to(QpOptions& options) const {
    if (pd != nullptr) options.domain = pd->domain.get();
    if (xrcd != nullptr) options.xrc_domain = xrcd->domain;
    if (table != nullptr) options.table = &table->table;
    if (srq != nullptr) options.srq = &srq->srq;
    options.send_cq = CqHandle::target_of(send_cq);
    options.receive_cq = CqHandle::target_of(receive_cq);
  }

  PdHandle* pd = nullptr;
  XrcdHandle* xrcd = nullptr;
  IndirectionTableHandle* table = nullptr;
  SrqHandle* srq = nullptr;
  ibv_cq* send_cq = nullptr;
  ibv_cq* receive_cq = nullptr;
};

ibv_qp* create(ibv_context* context, const ibv_qp_init_attr_ex& given, ibv_qp_cap& granted) {
  const ContextHandle& owner = ContextHandle::of(context);
  QpOptions options = options_of(given);
  const Parents parents(owner, given);
  parents.add_to(options);
  const Allocator allocator = parents.pd != nullptr ? parents.pd->allocator : Allocator{};
  QpPlan plan(owner.device, std::move(options), allocator);
  std::unique_ptr<SendBatch> batch;
  if ((given.comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS) != 0 && parents.send_cq != nullptr) {
    batch = make_send_batch(allocator, plan.options(), given.send_ops_flags);
  }

  const ControlGuard guard;
  // A forked child may have inherited the XRC domain, and has yet to meet the others that have it open.
  const bool is_shared = parents.xrcd != nullptr && parents.xrcd->file;
  given.qp_type == IBV_QPT_RAW_PACKET || is_shared ? guard.runtime().follow_subscriptions()
                                                   : guard.runtime().join();
  auto handle = std::make_unique<QpHandle>();
  handle->owner = owner.share();
  handle->qp = std::make_shared<Qp>(owner.shared->context, plan, *handle);
  guard.engine().shared_qps().hold(handle->qp);
  handle->xrcd = Use(parents.xrcd);
  handle->qp_base = {.context = context,
                     .qp_context = given.qp_context,
                     .pd = parents.pd,
                     .send_cq = parents.send_cq,
                     .recv_cq = parents.receive_cq,
                     .srq = parents.srq,
                     .handle = guard.engine().new_handle(),
                     .qp_num = handle->qp->number(),
                     .qp_type = given.qp_type};
  handle->batch = std::move(batch);
  if (handle->batch) offer_send_batch(*handle);
  granted = plan.options().capacity;
  return &handle.release()->qp_base;
}

ibv_qp* create_qp_ex(ibv_context* context, ibv_qp_init_attr_ex* given) {
  return pointer_result({"ibv_create_qp", context}, [&] { return create(context, *given, given->cap); });
}

ibv_qp* open_qp(ibv_context* context, ibv_qp_open_attr* wanted) {
  return pointer_result({"ibv_open_qp", context}, [&] {
    constexpr std::uint32_t needed = IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE;
    refuse_unknown(wanted->comp_mask, needed | IBV_QP_OPEN_ATTR_CONTEXT, "comp_mask");
    if ((wanted->comp_mask & needed) != needed || wanted->qp_type != IBV_QPT_XRC_RECV) {
      refuse(EINVAL, "opening a QP needs its number, its XRC domain and the type XRC_RECV");
    }
    const ControlGuard guard;
    XrcdHandle& domain = XrcdHandle::of(wanted->xrcd);
    ContextHandle::of(context).check_owns(domain.context, "XRC domain");
    if (domain.domain->name) guard.runtime().follow_subscriptions();
    const std::shared_ptr<Qp> qp = guard.engine().find_xrc_receive_qp(domain.domain, wanted->qp_num);
    if (!qp) refuse(EINVAL, "the XRC domain has no receive QP {:#x}", wanted->qp_num);
    auto handle = std::make_unique<QpHandle>();
    handle->qp = qp;
    handle->owner = ContextHandle::of(context).share();
    handle->xrcd = Use(&domain);
    handle->qp_base = {
        .context = context,
        .qp_context = (wanted->comp_mask & IBV_QP_OPEN_ATTR_CONTEXT) != 0 ? wanted->qp_context : nullptr,
        .handle = guard.engine().new_handle(),
        .qp_num = qp->number(),
        .state = qp->state(),
        .qp_type = IBV_QPT_XRC_RECV};
    qp->add_listener(*handle);
    guard.engine().shared_qps().hold(qp);
    return &handle.release()->qp_base;
  });
}

}  // namespace

void offer_queue_pairs(verbs_context& table) {
  table.create_qp_ex = create_qp_ex;
  table.open_qp = open_qp;
}

ibv_qp* verbs::create_qp(ibv_pd* pd, ibv_qp_init_attr* given) {
  return pointer_result({"ibv_create_qp", pd}, [&] {
    return create(PdHandle::of(pd).context,
                  {given->qp_context, given->send_cq, given->recv_cq, given->srq, given->cap, given->qp_type,
                   given->sq_sig_all, IBV_QP_INIT_ATTR_PD, pd},
                  given->cap);
  });
}

ibv_qp_ex* verbs::qp_to_qp_ex(ibv_qp* qp) { return QpHandle::of(qp).batch ? &QpHandle::of(qp) : nullptr; }

int verbs::destroy_qp(ibv_qp* plain) {
  return errno_result(Call::teardown("ibv_destroy_qp", plain), [&] {
    std::array<QueueMemory, 2> memory;
    std::unique_ptr<SendBatch> batch;
    const ControlGuard guard;
    QpHandle& handle = QpHandle::of(plain);
    handle.qp->check_can_be_destroyed();
    if (strict::is_in_force()) strict::check_outside_polls(*handle.qp, "a QP is destroyed");
    // What has arrived was sent before this call, and its sender deserves the ACK.
    guard.runtime().fabric().catch_up();
    handle.qp->remove_listener(handle);
    handle.owner->events.withdraw(handle);
    handle.await_acknowledgements(guard.runtime());
    guard.engine().shared_qps().release(*handle.qp);
    if (handle.qp.use_count() == 1) memory = handle.qp->release_memory();
    batch = std::move(handle.batch);
    delete &handle;
  });
}

}  // namespace verbsmith::soft
