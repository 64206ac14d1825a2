// Posting to a QP. What hardware's driver can see is refused here; the rest fails in a completion.
#include "soft/verbs/posting.hpp"

#include "rules/rules.hpp"
#include "soft/fault/faults.hpp"
#include "soft/verbs/operations.hpp"

namespace verbsmith::soft {
namespace {

constexpr unsigned known_flags =
    IBV_SEND_FENCE | IBV_SEND_SIGNALED | IBV_SEND_SOLICITED | IBV_SEND_INLINE | IBV_SEND_IP_CSUM;

std::span<const ibv_sge> entries_of(const ibv_send_wr& request) noexcept {
  const bool has_none = request.opcode == IBV_WR_BIND_MW || request.opcode == IBV_WR_LOCAL_INV;
  return {request.sg_list, has_none ? 0 : static_cast<std::uint32_t>(request.num_sge)};
}

// The flag means nothing where the list is written to.
bool is_inline(const ibv_send_wr& request) noexcept {
  return (request.send_flags & IBV_SEND_INLINE) != 0 && request.opcode != IBV_WR_RDMA_READ &&
         !is_atomic(request.opcode);
}

[[noreturn, gnu::cold]] void refuse_use(const Qp& qp, ibv_qp_state lowest_state) {
  qp.refuse_if_inert();
  refuse(EINVAL, "the QP is in {}, and this needs {}", rules::qp_state_name(qp.state()),
         rules::qp_state_name(lowest_state));
}

void check_usable(const Qp& qp, ibv_qp_state lowest_state) {
  if (qp.state() < lowest_state || qp.is_inert()) refuse_use(qp, lowest_state);
}

[[gnu::noinline]] void check_uncommon(const Qp& qp, const ibv_send_wr& request, ibv_mw_type window_type) {
  const Device& device = qp.owner->device;
  if (is_atomic(request.opcode)) device.require(device.limits().atomic_cap != IBV_ATOMIC_NONE, "atomics");
  if (request.opcode == IBV_WR_BIND_MW &&
      (request.bind_mw.mw == nullptr || request.bind_mw.mw->type != window_type)) {
    refuse(EINVAL, "this bind needs a memory window of type {}", static_cast<int>(window_type));
  }
  if (request.opcode == IBV_WR_TSO) {
    if (request.tso.hdr == nullptr || request.tso.hdr_sz == 0 || request.tso.mss == 0) {
      refuse(EINVAL, "a TSO request needs a header and an MSS");
    }
    if (request.tso.hdr_sz > qp.max_tso_header) {
      refuse(EINVAL, "the TSO header has {} bytes, and the QP's max_tso_header is {}", request.tso.hdr_sz,
             qp.max_tso_header);
    }
  }
}

void check_request(const Qp& qp, const ibv_send_wr& request, std::uint32_t queued_before,
                   ibv_mw_type window_type) {
  const auto& capacity = qp.attributes.cap;
  if (!rules::supports_opcode(qp.type(), request.opcode)) {
    refuse(EINVAL, "a QP of type {} does not support opcode {}", rules::qp_type_name(qp.type()),
           static_cast<int>(request.opcode));
  }
  if (qp.sends.slots_in_use + queued_before >= capacity.max_send_wr) {
    refuse(ENOMEM,
           "the send queue is full: all {} slots are posted or await the poll of a signaled completion",
           capacity.max_send_wr);
  }
  refuse_unknown(request.send_flags, known_flags, "send_flags", EINVAL);
  if ((request.send_flags & IBV_SEND_IP_CSUM) != 0 &&
      (qp.type() != IBV_QPT_RAW_PACKET || !qp.owner->device.has(IBV_DEVICE_RAW_IP_CSUM))) {
    refuse(EINVAL, "IBV_SEND_IP_CSUM needs a raw packet QP of a device with IBV_DEVICE_RAW_IP_CSUM");
  }
  const auto entries = entries_of(request);
  if (entries.size() > capacity.max_send_sge) {
    refuse(EINVAL, "num_sge is {}, and max_send_sge is {}", request.num_sge, capacity.max_send_sge);
  }
  if (is_inline(request) && total_length(entries) > capacity.max_inline_data) {
    refuse(EINVAL, "{} bytes are too long for inline: max_inline_data is {}", total_length(entries),
           capacity.max_inline_data);
  }
  if (qp.type() == IBV_QPT_UD && request.wr.ud.ah == nullptr)
    refuse(EINVAL, "a UD send needs an address handle");
  if (request.opcode > IBV_WR_RDMA_READ) check_uncommon(qp, request, window_type);
}

void copy_destination(Qp& qp, const ibv_send_wr& from, SendRequest& to) noexcept {
  if (qp.type() == IBV_QPT_UD) {
    const Ah& address = *static_cast<const Ah*>(from.wr.ud.ah);
    qp.sends.extra<Path>(to) = address.path;
    to.remote_number = from.wr.ud.remote_qpn & multicast_qp;
    to.remote_key = from.wr.ud.remote_qkey;
    if (address.domain->protection != qp.protection) to.status = IBV_WC_LOC_QP_OP_ERR;
  } else if (to.is_atomic()) {
    to.remote_address = from.wr.atomic.remote_addr;
    to.remote_key = from.wr.atomic.rkey;
    to.operands = {from.wr.atomic.compare_add, from.wr.atomic.swap};
  } else if (from.opcode == IBV_WR_BIND_MW) {
    const auto& info = from.bind_mw.bind_info;
    qp.sends.extra<WindowBind>(to) = {
        from.bind_mw.mw->rkey, from.bind_mw.rkey, info.mr != nullptr ? info.mr->lkey : 0,
        info.mw_access_flags,  info.addr,         info.length};
  } else if (from.opcode == IBV_WR_TSO) {
    to.header_size = from.tso.hdr_sz;
    to.mss = from.tso.mss;
    std::memcpy(&qp.sends.extra<std::byte>(to), from.tso.hdr, to.header_size);
  } else {
    to.remote_address = from.wr.rdma.remote_addr;
    to.remote_key = from.wr.rdma.rkey;
  }
  if (qp.type() == IBV_QPT_XRC_SEND) to.remote_number = from.qp_type.xrc.remote_srqn;
}

void enqueue(Qp& qp, const ibv_send_wr& from) noexcept {
  const auto entries = entries_of(from);
  const std::uint64_t length = total_length(entries);
  SendRequest& to = qp.sends.at(qp.sends.posted++);
  ++qp.sends.slots_in_use;
  to = {.id = from.wr_id,
        .length = static_cast<std::uint32_t>(length),
        .immediate = from.imm_data,
        .opcode = from.opcode,
        .flags = static_cast<std::uint8_t>(from.send_flags & ~unsigned{IBV_SEND_INLINE})};
  if (qp.signals_all) to.flags |= IBV_SEND_SIGNALED;
  const bool needs_one_word = to.is_atomic() || from.opcode == IBV_WR_ATOMIC_WRITE;
  if (needs_one_word ? length != sizeof(std::uint64_t) : length > qp.port().attributes.max_msg_sz) {
    to.status = IBV_WC_LOC_LEN_ERR;
  }
  copy_destination(qp, from, to);

  std::byte* data = to.data();
  if (is_inline(from)) {
    to.flags |= IBV_SEND_INLINE;
    for (const auto& entry : entries) {
      if (entry.length != 0) copy_bytes(data, reinterpret_cast<const std::byte*>(entry.addr), entry.length);
      data += entry.length;
    }
  } else {
    to.count = static_cast<std::uint8_t>(entries.size());
    copy_entries(entries, reinterpret_cast<ibv_sge*>(data));
  }
  count_request(qp, to);
}

void start_sending(Node& node, Qp& qp) noexcept {
  if (qp.state() >= IBV_QPS_SQE) return qp.flush();
  // A join or a flow rule that a peer has made must count for what is posted after it.
  if ((qp.type() == IBV_QPT_UD || qp.type() == IBV_QPT_RAW_PACKET) && node.has_joined_directory())
    node.catch_up();
  node.transmit_now(qp);
}

int post_chain(const char* call, Qp& qp, ibv_send_wr* request, ibv_send_wr** bad,
               ibv_mw_type window_type) noexcept {
  int error = verb_error(qp.qp_base.context, "ibv_post_send");
  if (error == 0 && window_type == IBV_MW_TYPE_1) error = verb_error(qp.qp_base.context, call);
  const Turn turn;
  if (error != 0 || turn.is_nested) [[unlikely]] {
    *bad = request;
    return error != 0 ? error : interrupted(call);
  }
  error = errno_result(call, [&] {
    check_usable(qp, IBV_QPS_RTS);
    for (; request != nullptr; request = request->next) {
      check_request(qp, *request, 0, window_type);
      enqueue(qp, *request);
    }
  });
  if (error != 0) *bad = request;
  if (!qp.sends.empty() && (error == 0 || !qp.is_inert())) start_sending(turn.node, qp);
  return error;
}

[[gnu::flatten]] int post_send(ibv_qp* qp, ibv_send_wr* request, ibv_send_wr** bad) {
  return post_chain("ibv_post_send", Qp::of(qp), request, bad, IBV_MW_TYPE_2);
}

int bind_mw(ibv_qp* qp, ibv_mw* window, ibv_mw_bind* bind) {
  ibv_send_wr request{.wr_id = bind->wr_id, .opcode = IBV_WR_BIND_MW, .send_flags = bind->send_flags};
  request.bind_mw = {window, ibv_inc_rkey(window->rkey), bind->bind_info};
  ibv_send_wr* bad = nullptr;
  const int error = post_chain("ibv_bind_mw", Qp::of(qp), &request, &bad, IBV_MW_TYPE_1);
  if (error == 0) window->rkey = request.bind_mw.rkey;
  return error;
}

int refusal_of_receives(const Qp& qp) noexcept {
  return errno_result("ibv_post_recv", [&] {
    check_usable(qp, IBV_QPS_INIT);
    if (!qp.has_receive_queue)
      refuse(EINVAL, "this QP has no receive queue of its own: post to its SRQ or WQ");
  });
}

[[gnu::flatten]] int post_recv(ibv_qp* handle, ibv_recv_wr* request, ibv_recv_wr** bad) {
  Qp& qp = Qp::of(handle);
  int error = verb_error(handle->context, "ibv_post_recv");
  const Turn turn;
  if (turn.is_nested) error = interrupted("ibv_post_recv");
  if (error == 0) error = refusal_of_receives(qp);
  if (error != 0) {
    *bad = request;
    return error;
  }
  error = qp.receives.post(request, bad, "ibv_post_recv");
  if (qp.state() == IBV_QPS_ERR) qp.flush();
  return error;
}

}  // namespace

[[gnu::flatten]] int post_all_or_none(Qp& qp, const ibv_send_wr* chain) noexcept {
  if (const int error = verb_error(qp.qp_base.context, "ibv_post_send")) return error;
  const Turn turn;
  if (turn.is_nested) return interrupted("ibv_wr_complete");
  return errno_result("ibv_wr_complete", [&] {
    check_usable(qp, IBV_QPS_RTS);
    std::uint32_t count = 0;
    for (const auto* request = chain; request != nullptr; request = request->next) {
      check_request(qp, *request, count++, IBV_MW_TYPE_2);
    }
    for (const auto* request = chain; request != nullptr; request = request->next) enqueue(qp, *request);
    start_sending(turn.node, qp);
  });
}

void offer_posting(verbs_context& table) {
  table.context.ops.post_send = post_send;
  table.context.ops.post_recv = post_recv;
  table.context.ops.bind_mw = bind_mw;
}

}  // namespace verbsmith::soft
