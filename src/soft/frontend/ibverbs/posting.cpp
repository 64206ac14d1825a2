// `ibv_post_send` and `ibv_post_recv`.
#include "soft/engine/qp_posting.hpp"
#include "soft/frontend/ibverbs/call.hpp"
#include "soft/frontend/ibverbs/operations.hpp"
#include "soft/strict/strict.hpp"

namespace verbsmith::soft {
namespace {

using Extra = WorkRequest::Extra;

/// The opcode and the type of QP say which member of each union counts. `bind` is room for a bind.
WorkRequest translate(const ibv_send_wr& from, ibv_qp_type type, ibv_mw_type window_type, WindowBind& bind) {
  const rules::Opcode& info = rules::opcode_info(from.opcode);
  WorkRequest to{
      .id = from.wr_id,
      .opcode = from.opcode,
      .flags = from.send_flags,
      .entries = {from.sg_list,
                  info.list == rules::Opcode::List::none ? 0 : static_cast<std::uint32_t>(from.num_sge)},
      .immediate = from.imm_data,
      .remote_address = from.wr.rdma.remote_addr,
      .remote_key = from.wr.rdma.rkey,
      .remote_number = type == IBV_QPT_XRC_SEND ? from.qp_type.xrc.remote_srqn : 0};
  if (type == IBV_QPT_UD) {
    if (from.wr.ud.ah != nullptr) to.address = &static_cast<const AhHandle*>(from.wr.ud.ah)->address;
    to.remote_number = from.wr.ud.remote_qpn;
    to.remote_key = from.wr.ud.remote_qkey;
  }
  if (info.extra < Extra::operands || !info.is_for(type)) [[likely]] {
    return to;
  }
  if (info.kind == rules::Opcode::Kind::atomic) {
    to.remote_key = from.wr.atomic.rkey;
    to.operands = {from.wr.atomic.compare_add, from.wr.atomic.swap};
  } else if (info.extra == Extra::window) {
    bind = window_bind_of(from.bind_mw.mw, window_type, from.bind_mw.rkey, from.bind_mw.bind_info);
    to.bind = &bind;
  } else if (info.extra == Extra::tso_header) {
    to.tso = {from.tso.hdr, from.tso.hdr_sz, from.tso.mss};
  } else {
    refuse(EINVAL, "ibv_send_wr has no members for {}: post it with its ibv_wr_* call", info.name);
  }
  return to;
}

[[gnu::flatten, gnu::noinline]] int post_chain(const char* call, ibv_qp* handle, ibv_send_wr* request,
                                               ibv_send_wr** bad, ibv_mw_type window_type) noexcept {
  int error = injected_error(handle->context, "ibv_post_send");
  if (error == 0 && window_type == IBV_MW_TYPE_1) error = injected_error(handle->context, call);
  Qp& qp = QpHandle::target_of(handle);
  const PostGuard guard(qp);
  if (error != 0 || guard.is_nested()) [[unlikely]] {
    *bad = request;
    return error != 0 ? error : interrupted(call);
  }
  error = errno_result(call, [&] {
    qp.check_can_send();
    for (WindowBind bind; request != nullptr; request = request->next) {
      const WorkRequest translated = translate(*request, qp.type(), window_type, bind);
      if (!qp.check_send(translated)) return;
      qp.enqueue_send(translated);
    }
  });
  if (error == 0 && request != nullptr) error = report_full_send_queue(call, qp.attributes().cap.max_send_wr);
  if (error != 0) *bad = request;
  if (!qp.sends().empty() && (error == 0 || !qp.is_orphaned())) qp.start_sending();
  return error;
}

/// `post_chain` for one request of one SGE on an RC QP. With those and the opcode known, the compiler removes
/// most of the engine's checks.
template <ibv_wr_opcode opcode>
[[gnu::flatten, gnu::noinline]] int post_message(Qp& qp, ibv_send_wr& from, ibv_send_wr** bad) noexcept {
  const PostGuard guard(qp);
  const WorkRequest request{.id = from.wr_id,
                            .opcode = opcode,
                            .flags = from.send_flags,
                            .entries = {from.sg_list, 1},
                            .immediate = from.imm_data,
                            .remote_address = from.wr.rdma.remote_addr,
                            .remote_key = from.wr.rdma.rkey};
  bool has_room = false;
  const int error = guard.is_nested() ? interrupted("ibv_post_send") : errno_result("ibv_post_send", [&] {
    qp.check_can_send();
    has_room = qp.check_send(request);
  });
  if (!has_room) [[unlikely]] {
    *bad = &from;
    return error != 0 ? error : report_full_send_queue("ibv_post_send", qp.attributes().cap.max_send_wr);
  }
  qp.enqueue_send(request);
  qp.start_sending();
  return 0;
}

int post_send(ibv_qp* qp, ibv_send_wr* request, ibv_send_wr** bad) {
  Runtime::get().fabric().prefetch_reply_slot();
  if (Qp& target = QpHandle::target_of(qp); request != nullptr && request->next == nullptr &&
                                            request->num_sge == 1 && target.type() == IBV_QPT_RC &&
                                            !are_faults_in_use()) {
    if (request->opcode == IBV_WR_SEND) return post_message<IBV_WR_SEND>(target, *request, bad);
    if (request->opcode == IBV_WR_RDMA_WRITE) return post_message<IBV_WR_RDMA_WRITE>(target, *request, bad);
  }
  return post_chain("ibv_post_send", qp, request, bad, IBV_MW_TYPE_2);
}

int bind_mw(ibv_qp* qp, ibv_mw* window, ibv_mw_bind* bind) {
  ibv_send_wr request{.wr_id = bind->wr_id, .opcode = IBV_WR_BIND_MW, .send_flags = bind->send_flags};
  request.bind_mw = {window, ibv_inc_rkey(window->rkey), bind->bind_info};
  ibv_send_wr* bad = nullptr;
  const int error = post_chain("ibv_bind_mw", qp, &request, &bad, IBV_MW_TYPE_1);
  if (error == 0) window->rkey = request.bind_mw.rkey;
  return error;
}

[[gnu::flatten]] int post_recv(ibv_qp* handle, ibv_recv_wr* request, ibv_recv_wr** bad) {
  int error = injected_error(handle->context, "ibv_post_recv");
  Qp& qp = QpHandle::target_of(handle);
  const PostGuard guard(qp);
  if (guard.is_nested()) error = interrupted("ibv_post_recv");
  if (error == 0) return qp.post_receives(request, bad);
  *bad = request;
  return error;
}

/// For strict mode: `post`, and then a look at why it has failed.
template <auto post, typename Request>
int post_strictly(ibv_qp* qp, Request* request, Request** bad) {
  const int error = post(qp, request, bad);
  if (error == ENOMEM) check_full_queue(QpHandle::target_of(qp), std::is_same_v<Request, ibv_send_wr>);
  return error;
}

}  // namespace

void check_full_queue(const Qp& qp, bool is_send_queue) noexcept {
  if (const LockGuard guard; !guard.is_nested()) strict::check_full_queue(qp, is_send_queue);
}

void offer_posting(verbs_context& table) {
  table.context.ops.post_send = post_send;
  table.context.ops.post_recv = post_recv;
  table.context.ops.bind_mw = bind_mw;
  if (!strict::is_in_force()) return;
  table.context.ops.post_send = post_strictly<post_send>;
  table.context.ops.post_recv = post_strictly<post_recv>;
}

}  // namespace verbsmith::soft
