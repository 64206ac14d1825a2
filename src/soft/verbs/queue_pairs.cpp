// Making, opening and destroying QPs.
#include "rules/rules.hpp"
#include "soft/ethernet/tso.hpp"
#include "soft/fault/call.hpp"
#include "soft/soft.hpp"
#include "soft/transport/tag_matching.hpp"
#include "soft/transport/transports.hpp"
#include "soft/verbs/operations.hpp"
#include "soft/verbs/posting.hpp"

namespace verbsmith::soft {
namespace {

constexpr std::uint32_t max_inline_data = 1024;
constexpr std::uint32_t known_fields = (IBV_QP_INIT_ATTR_SEND_OPS_FLAGS << 1) - 1;

/// The caller's attributes, with what its mask does not cover and its type does not use left empty. An
/// older caller's struct ends before some of the fields.
ibv_qp_init_attr_ex normalised(const ibv_qp_init_attr_ex& given) {
  refuse_unknown(given.comp_mask, known_fields, "comp_mask");
  const auto has = [&](unsigned field) { return (given.comp_mask & field) != 0; };
  ibv_qp_init_attr_ex wanted{given.qp_context, given.send_cq, given.recv_cq,    given.srq,
                             given.cap,        given.qp_type, given.sq_sig_all, given.comp_mask};
  if (has(IBV_QP_INIT_ATTR_PD)) wanted.pd = given.pd;
  if (has(IBV_QP_INIT_ATTR_XRCD)) wanted.xrcd = given.xrcd;
  if (has(IBV_QP_INIT_ATTR_CREATE_FLAGS)) wanted.create_flags = given.create_flags;
  if (has(IBV_QP_INIT_ATTR_MAX_TSO_HEADER)) wanted.max_tso_header = given.max_tso_header;
  if (has(IBV_QP_INIT_ATTR_IND_TABLE)) wanted.rwq_ind_tbl = given.rwq_ind_tbl;
  if (has(IBV_QP_INIT_ATTR_RX_HASH)) wanted.rx_hash_conf = given.rx_hash_conf;
  if (has(IBV_QP_INIT_ATTR_SEND_OPS_FLAGS)) wanted.send_ops_flags = given.send_ops_flags;

  if (has(IBV_QP_INIT_ATTR_IND_TABLE) &&
      (given.recv_cq != nullptr || given.srq != nullptr || given.cap.max_recv_wr != 0 ||
       given.cap.max_recv_sge != 0 || has(IBV_QP_INIT_ATTR_SEND_OPS_FLAGS))) {
    refuse(EINVAL,
           "an RSS QP has no queues, so it takes no recv_cq, srq, receive capacity or send_ops_flags");
  }
  const bool only_receives = wanted.qp_type == IBV_QPT_XRC_RECV || wanted.rwq_ind_tbl != nullptr;
  if (only_receives) {
    wanted.send_cq = nullptr;
    wanted.cap = {};
  }
  if (only_receives || wanted.qp_type == IBV_QPT_XRC_SEND) {
    wanted.recv_cq = nullptr;
    wanted.srq = nullptr;
  }
  if (wanted.qp_type == IBV_QPT_XRC_RECV) wanted.pd = nullptr;
  return wanted;
}

bool has_receive_queue(const ibv_qp_init_attr_ex& wanted) {
  return wanted.recv_cq != nullptr && wanted.srq == nullptr;
}

bool matches_tags(const ibv_qp_init_attr_ex& wanted) {
  return wanted.srq != nullptr && Srq::of(wanted.srq).tags;
}

void check_features(const Device& device, const ibv_qp_init_attr_ex& wanted) {
  const auto& features = device.profile.attributes;
  std::uint32_t known_flags = 0;
  switch (wanted.qp_type) {
    case IBV_QPT_RC:
    case IBV_QPT_UC: break;
    case IBV_QPT_UD: known_flags = IBV_QP_CREATE_BLOCK_SELF_MCAST_LB; break;
    case IBV_QPT_XRC_SEND:
    case IBV_QPT_XRC_RECV: device.require(device.has(IBV_DEVICE_XRC), "XRC"); break;
    case IBV_QPT_RAW_PACKET:
      device.require(features.raw_packet_caps != 0 || device.has(IBV_DEVICE_MANAGED_FLOW_STEERING),
                     "raw packet QPs");
      known_flags = IBV_QP_CREATE_BLOCK_SELF_MCAST_LB;
      if ((features.raw_packet_caps & IBV_RAW_PACKET_CAP_CVLAN_STRIPPING) != 0) {
        known_flags |= IBV_QP_CREATE_CVLAN_STRIPPING;
      }
      break;
    default:
      refuse(EOPNOTSUPP, "{} has no QPs of type {}", device.profile.name, static_cast<int>(wanted.qp_type));
  }
  refuse_unknown(wanted.create_flags, known_flags, "on this type of QP the create_flags");
  if ((wanted.comp_mask & IBV_QP_INIT_ATTR_MAX_TSO_HEADER) != 0 ||
      (wanted.send_ops_flags & IBV_QP_EX_WITH_TSO) != 0) {
    device.require(ibv_is_qpt_supported(features.tso_caps.supported_qpts, wanted.qp_type) != 0,
                   "TSO on this type of QP");
  }
  if ((wanted.comp_mask & (IBV_QP_INIT_ATTR_IND_TABLE | IBV_QP_INIT_ATTR_RX_HASH)) != 0) {
    const auto& hash = wanted.rx_hash_conf;
    device.require(ibv_is_qpt_supported(features.rss_caps.supported_qpts, wanted.qp_type) != 0,
                   "RSS on this type of QP");
    if (wanted.rwq_ind_tbl == nullptr || hash.rx_hash_key == nullptr ||
        hash.rx_hash_key_len != sizeof(ReceiveScaling::key)) {
      refuse(EINVAL, "RSS needs an indirection table and a hash key of {} bytes",
             sizeof(ReceiveScaling::key));
    }
    device.require(hash.rx_hash_function == IBV_RX_HASH_FUNC_TOEPLITZ, "that hash function");
    refuse_unknown(hash.rx_hash_fields_mask, features.rss_caps.rx_hash_fields_mask, "rx_hash_fields_mask");
  }
}

void check_parents(const Context& context, const ibv_qp_init_attr_ex& wanted) {
  const auto check = [&](const auto* parent, bool needed, const char* what) {
    if (parent != nullptr) return context.check_owns(parent->context, what);
    if (needed) refuse(EINVAL, "a QP of type {} needs a {}", rules::qp_type_name(wanted.qp_type), what);
  };
  const bool is_xrc_target = wanted.qp_type == IBV_QPT_XRC_RECV;
  const bool sends = !is_xrc_target && wanted.rwq_ind_tbl == nullptr;
  check(wanted.pd, !is_xrc_target, "protection domain");
  check(wanted.xrcd, is_xrc_target, "domain for XRC");
  check(wanted.send_cq, sends, "send CQ");
  check(wanted.recv_cq, sends && wanted.qp_type != IBV_QPT_XRC_SEND, "receive CQ");
  check(wanted.srq, false, "shared receive queue");
  check(wanted.rwq_ind_tbl, false, "table of work queues");
  if (wanted.srq != nullptr && Srq::of(wanted.srq).xrcd)
    refuse(EINVAL, "an XRC SRQ cannot be attached to a QP");
  if (matches_tags(wanted) && wanted.qp_type != IBV_QPT_RC) refuse(EINVAL, "tag matching needs an RC QP");
}

ibv_qp_cap granted_capacity(const Context& context, const ibv_qp_init_attr_ex& wanted) {
  const Device& device = context.device;
  ibv_qp_cap capacity = wanted.cap;
  refuse_if(rules::qp_capacity_fault(capacity, has_receive_queue(wanted), device.limits()));
  if (capacity.max_inline_data > max_inline_data) {
    // No query reports this limit, so programs find it by asking for more after each success.
    throw Refusal{EINVAL,
                  support::format("max_inline_data is {}, and the device's limit is {}",
                                  capacity.max_inline_data, max_inline_data),
                  context.has_granted_inline_data};
  }
  if (wanted.max_tso_header > TsoSegmenter::max_header_size) {
    refuse(EINVAL, "max_tso_header is {}, and the device's limit is {}", wanted.max_tso_header,
           TsoSegmenter::max_header_size);
  }
  if (wanted.send_cq != nullptr) {
    capacity.max_send_sge = std::max(capacity.max_send_sge, 1U);
    // Inline data takes the place of the entries.
    capacity.max_inline_data = std::max<std::uint32_t>((capacity.max_inline_data + 7) & ~7U,
                                                       capacity.max_send_sge * sizeof(ibv_sge));
  }
  if (!has_receive_queue(wanted)) capacity.max_recv_wr = 0;
  capacity.max_recv_sge = has_receive_queue(wanted) ? std::max(capacity.max_recv_sge, 1U) : 0;
  return capacity;
}

SendQueue make_send_queue(const Allocator& allocator, const ibv_qp_init_attr_ex& wanted) {
  std::uint32_t extra = sizeof(WindowBind);
  if (wanted.qp_type == IBV_QPT_UD) extra = sizeof(Path);
  if (wanted.qp_type == IBV_QPT_RAW_PACKET) extra = wanted.max_tso_header;
  if (!matches_tags(wanted)) return {allocator, wanted.cap.max_send_wr, wanted.cap.max_inline_data, extra};
  return {allocator, wanted.cap.max_send_wr + Qp::device_slots,
          std::max(wanted.cap.max_inline_data, max_rendezvous_header), extra};
}

std::unique_ptr<Transport> make_transport(Qp& qp) {
  if (qp.type() == IBV_QPT_UD) return make_datagram_transport(qp);
  return qp.type() == IBV_QPT_RAW_PACKET ? make_ethernet_transport(qp) : make_connected_transport(qp);
}

Use<Cq*> use_cq(ibv_cq* cq) { return Use(cq == nullptr ? nullptr : &Cq::of(cq)); }

void attach_parents(Qp& qp, const ibv_qp_init_attr_ex& wanted) {
  if (wanted.pd != nullptr) {
    qp.domain = Pd::of(wanted.pd).use();
    qp.protection = qp.domain->protection;
  }
  qp.send_cq = use_cq(wanted.send_cq);
  qp.receive_cq = use_cq(wanted.recv_cq);
  qp.srq = Use(static_cast<Srq*>(wanted.srq));
  if (wanted.qp_type == IBV_QPT_XRC_RECV) {
    qp.xrcd = Use(&Xrcd::of(wanted.xrcd));
    qp.xrc_identity = qp.xrcd->identity;
  }
  if (wanted.rwq_ind_tbl != nullptr) {
    qp.scaling.table = Use(static_cast<IndirectionTable*>(wanted.rwq_ind_tbl));
    qp.scaling.fields = wanted.rx_hash_conf.rx_hash_fields_mask;
    std::copy_n(wanted.rx_hash_conf.rx_hash_key, qp.scaling.key.size(), qp.scaling.key.begin());
    // It has no queues and so no states: its work queues have them.
    qp.attributes.qp_state = IBV_QPS_RTS;
  }
}

ibv_qp* create(ibv_context* context, ibv_qp_init_attr_ex wanted, ibv_qp_cap& granted) {
  Context& owner = Context::of(context);
  check_features(owner.device, wanted);
  check_parents(owner, wanted);
  const bool wants_inline_data = wanted.cap.max_inline_data != 0;
  wanted.cap = granted_capacity(owner, wanted);

  const Allocator allocator = wanted.pd != nullptr ? Pd::of(wanted.pd).allocator : Allocator{};
  SendQueue sends = make_send_queue(allocator, wanted);
  QueueMemory receives = ReceiveQueue::allocate(allocator, wanted.cap.max_recv_wr, wanted.cap.max_recv_sge);
  std::unique_ptr<SendBatch> batch;
  if ((wanted.comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS) != 0 && wanted.send_cq != nullptr) {
    batch =
        make_send_batch(allocator, wanted.qp_type, wanted.cap, wanted.max_tso_header, wanted.send_ops_flags);
  }

  const ControlTurn turn;
  if (wanted.qp_type == IBV_QPT_RAW_PACKET) turn.node.join_directory();
  auto qp = std::make_unique<Qp>();
  qp->owner = owner.share();
  qp->quota = claim(owner.device.qps, owner.device.limits().max_qp, "max_qp");
  qp->qp_base = {.context = context,
                 .qp_context = wanted.qp_context,
                 .pd = wanted.pd,
                 .send_cq = wanted.send_cq,
                 .recv_cq = wanted.recv_cq,
                 .srq = wanted.srq,
                 .handle = HandleTable::new_handle(),
                 .qp_type = wanted.qp_type};
  attach_parents(*qp, wanted);
  qp->handles.push_back(qp.get());
  qp->transport = make_transport(*qp);
  qp->qp_base.qp_num = turn.node.endpoints().add(turn.node.join(), *qp);

  // Nothing below can fail, so no allocator's memory is freed under the lock.
  qp->attributes.cap = granted = wanted.cap;
  if (wants_inline_data) owner.has_granted_inline_data = true;
  qp->signals_all = wanted.sq_sig_all != 0;
  qp->create_flags = wanted.create_flags;
  qp->max_tso_header = wanted.max_tso_header;
  qp->sends = std::move(sends);
  qp->has_receive_queue = has_receive_queue(wanted);
  qp->receives.move_to(receives, wanted.cap.max_recv_wr);
  qp->receives.max_entries = wanted.cap.max_recv_sge;
  qp->receives.protection = qp->protection;
  qp->batch = std::move(batch);
  if (qp->batch) offer_send_batch(*qp);
  return &qp.release()->qp_base;
}

ibv_qp* create_qp_ex(ibv_context* context, ibv_qp_init_attr_ex* given) {
  return pointer_result({"ibv_create_qp", context},
                        [&] { return create(context, normalised(*given), given->cap); });
}

ibv_qp* open_qp(ibv_context* context, ibv_qp_open_attr* wanted) {
  return pointer_result({"ibv_open_qp", context}, [&] {
    constexpr std::uint32_t needed = IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE;
    refuse_unknown(wanted->comp_mask, needed | IBV_QP_OPEN_ATTR_CONTEXT, "comp_mask");
    if ((wanted->comp_mask & needed) != needed || wanted->qp_type != IBV_QPT_XRC_RECV) {
      refuse(EINVAL, "opening a QP needs its number, its XRC domain and the type XRC_RECV");
    }
    const ControlTurn turn;
    Xrcd& domain = Xrcd::of(wanted->xrcd);
    Context::of(context).check_owns(domain.context, "XRC domain");
    turn.node.join();
    if (turn.node.connect(wanted->qp_num) != nullptr) {
      refuse(EOPNOTSUPP,
             "QP {:#x} is another process's, and the soft device shares no XRC receive QP between processes",
             wanted->qp_num);
    }
    auto* qp = static_cast<Qp*>(turn.node.endpoints().find(wanted->qp_num));
    if (qp == nullptr || qp->xrc_identity != domain.identity) {
      refuse(EINVAL, "the XRC domain has no receive QP {:#x}", wanted->qp_num);
    }
    auto handle = std::make_unique<QpHandle>();
    handle->target = qp;
    handle->owner = Context::of(context).share();
    handle->xrcd = Use(&domain);
    handle->qp_base = {
        .context = context,
        .qp_context = (wanted->comp_mask & IBV_QP_OPEN_ATTR_CONTEXT) != 0 ? wanted->qp_context : nullptr,
        .handle = HandleTable::new_handle(),
        .qp_num = qp->number(),
        .state = qp->state(),
        .qp_type = IBV_QPT_XRC_RECV};
    qp->handles.push_back(handle.get());
    ++qp->open_handles;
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
    return create(Pd::of(pd).context,
                  normalised({given->qp_context, given->send_cq, given->recv_cq, given->srq, given->cap,
                              given->qp_type, given->sq_sig_all, IBV_QP_INIT_ATTR_PD, pd}),
                  given->cap);
  });
}

ibv_qp_ex* verbs::qp_to_qp_ex(ibv_qp* qp) { return Qp::of(qp).batch ? &QpHandle::of(qp) : nullptr; }

int verbs::destroy_qp(ibv_qp* plain) {
  return errno_result(Call::teardown("ibv_destroy_qp", plain), [&] {
    std::array<QueueMemory, 2> memory;
    std::unique_ptr<SendBatch> batch;
    const ControlTurn turn;
    QpHandle& handle = QpHandle::of(plain);
    Qp& qp = *handle.target;
    if (!qp.is_inert() && !qp.subscriptions.empty()) {
      refuse(EBUSY, "the QP still has {} multicast group(s) or flow rule(s)", qp.subscriptions.size());
    }
    // What has arrived was sent before this call, and its sender deserves the acknowledgement.
    turn.node.catch_up();
    std::erase(qp.handles, &handle);
    handle.owner->events.withdraw(handle);
    handle.await_acknowledgements(turn.node);
    handle.xrcd = {};
    if (&handle != &qp) delete &handle;
    if (--qp.open_handles != 0) return;

    qp.retire();
    memory = {qp.sends.release_memory(), qp.receives.release_memory()};
    batch = std::move(qp.batch);
    delete &qp;
  });
}

}  // namespace verbsmith::soft
