// Why a queue refused a work request: the cold half of the inline posting calls.
#include <cstdlib>

#include "verbs/qp_resource.hpp"
#include "verbsmith/context.hpp"
#include "verbsmith/queue_pair.hpp"
#include "verbsmith/work_queue.hpp"

namespace verbsmith {

using namespace detail;

namespace {

/// The refused request and its position. `refused` is compared and never followed: a provider may leave it
/// unset when the problem is not one request's.
template <typename Request>
std::pair<const Request*, std::size_t> find_refused(const Request& first, const Request* refused) noexcept {
  std::size_t position = 0;
  for (const Request* request = &first; request != nullptr; request = request->next, ++position) {
    if (request == refused) return {request, position};
  }
  return {&first, 0};
}

/// Some providers negate their errnos, and rxe has one of its own for a batch.
bool says_full(int result) noexcept { return std::abs(result) == ENOMEM || std::abs(result) == ENOSPC; }

Posted stopped_at(std::size_t position) {
  chosen_driver().take_failure_detail();  // or it would explain a later failure
  return {.count = position};
}

/// `explain(request, errno)` finds the cause.
template <typename Request, typename Explain>
[[noreturn]] void refuse(const Failure& failure, const ibv_context* context, std::string_view queue,
                         const Request& first, const Request* refused, Explain explain) {
  const auto found = find_refused(first, refused);
  const Request* request = found.first;
  const std::size_t position = found.second;
  const std::string which =
      first.next == nullptr ? "the request" : format("request {} of the list", position);
  const std::string action = format("post {} (id {}) to {}", which, request->wr_id, queue);
  throw PostError(failure.explained(context, action, [&] { return explain(*request, failure.code()); }),
                  position);
}

Problem slice_count_problem(int count, std::uint32_t limit, const char* limit_name) {
  if (static_cast<std::uint32_t>(count) <= limit) return std::nullopt;
  return format("it has {} SGEs, but {} is {}", count, limit_name, limit);
}

Problem receive_problem(const ibv_recv_wr& request, int code, std::uint32_t depth, std::uint32_t max_sge) {
  if (Problem problem = slice_count_problem(request.num_sge, max_sge, "the queue's limit")) return problem;
  if (code != ENOMEM) return std::nullopt;
  return format("the receive queue is full: it holds {} requests", depth);
}

Problem send_state_problem(ibv_qp_state state) {
  if (state != IBV_QPS_RESET && state != IBV_QPS_INIT && state != IBV_QPS_RTR) return std::nullopt;
  return format("the QP is in {}, and sends need RTS", rules::qp_state_name(state));
}

std::string send_queue_full(std::uint32_t depth) {
  return format(
      "the send queue is full: it holds {} requests, and a slot is freed only by polling the "
      "completion of that request or of a later, signaled one",
      depth);
}

Problem tso_header_problem(const BatchState& state, std::size_t size) {
  constexpr std::size_t ethernet_header = 14;
  if (state.max_tso_header == 0 || (size >= ethernet_header && size <= state.max_tso_header))
    return std::nullopt;
  return format("its TSO header has {} bytes, but needs from {} to max_tso_header, which is {}", size,
                ethernet_header, state.max_tso_header);
}

Problem send_problem(const QueuePair& qp, const ibv_send_wr& request, int code) {
  const auto [attributes, creation] = qp.query(IBV_QP_STATE | IBV_QP_CAP);
  const ibv_qp_type type = qp.native()->qp_type;
  if (type == IBV_QPT_XRC_RECV) return "an XRC receive QP has no send queue";
  if (Problem problem = send_state_problem(attributes.qp_state)) return problem;
  const QpResource& state = Internals::state<QpResource>(qp);
  if (state.provider.has_srd && code == EINVAL && !state.signals_all &&
      (request.send_flags & IBV_SEND_SIGNALED) == 0) {
    return "it is not signaled, and EFA takes no such request";
  }
  if (state.batches.is_srd) {
    if (request.opcode != IBV_WR_SEND && request.opcode != IBV_WR_SEND_WITH_IMM)
      return "on an SRD QP this call takes only sends; reads and writes need a batch";
  } else if (!rules::supports_opcode(type == IBV_QPT_DRIVER ? IBV_QPT_RC : type, request.opcode)) {
    return format("a QP of type {} cannot do {}", rules::qp_type_name(type),
                  to_string(static_cast<Opcode>(request.opcode)));
  }
  if (code == EOPNOTSUPP && state.bypass)
    return format("the direct data path cannot do {}", to_string(static_cast<Opcode>(request.opcode)));
  if (Problem problem = slice_count_problem(request.num_sge, creation.cap.max_send_sge, "max_send_sge"))
    return problem;
  const bool atomic =
      request.opcode == IBV_WR_ATOMIC_CMP_AND_SWP || request.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
  if (atomic && code == EINVAL && request.wr.atomic.remote_addr % sizeof(std::uint64_t) != 0) {
    return format("the address {:#x} of an atomic is not aligned to 8 bytes", request.wr.atomic.remote_addr);
  }
  std::uint64_t length = 0;
  for (const ibv_sge& entry : std::span(request.sg_list, request.num_sge)) length += entry.length;
  if (atomic && code == EINVAL && length < sizeof(std::uint64_t))
    return format("an atomic needs 8 bytes for its result, but has {}", length);
  if ((request.send_flags & IBV_SEND_INLINE) != 0 && length > creation.cap.max_inline_data) {
    return format("it has {} bytes of inline data, but max_inline_data is {}", length,
                  creation.cap.max_inline_data);
  }
  if (request.opcode == IBV_WR_TSO && code == EINVAL) {
    if (Problem problem = tso_header_problem(state.batches, request.tso.hdr_sz)) return problem;
    const std::uint32_t max_tso = qp.context().query_device_ex().tso_caps.max_tso;
    if (length > max_tso) return format("it has {} bytes to segment, but max_tso is {}", length, max_tso);
  }
  return code == ENOMEM ? Problem(send_queue_full(creation.cap.max_send_wr)) : std::nullopt;
}

/// libmlx5 answers too many SGEs, or too much inline data, as it does a full queue.
bool fits_empty_queue(const ibv_qp_cap& capacity, const ibv_send_wr& request) noexcept {
  if (capacity.max_send_wr == 0 || static_cast<std::uint32_t>(request.num_sge) > capacity.max_send_sge)
    return false;
  if ((request.send_flags & IBV_SEND_INLINE) == 0) return true;
  const std::span slices(reinterpret_cast<const Slice*>(request.sg_list), request.num_sge);
  return Slices(slices).size() <= capacity.max_inline_data;
}

}  // namespace

Posted QueuePair::stop_if_full(int result, const ibv_send_wr& first, const ibv_send_wr* refused) const {
  if (says_full(result) && !send_state_problem(native()->state)) {
    const auto [request, position] = find_refused(first, refused);
    if (fits_empty_queue(capacity_of(native(), *batch_state_), *request)) return stopped_at(position);
  }
  fail(result, first, refused);
}

Posted QueuePair::stop_if_full(int result, const ibv_recv_wr& first, const ibv_recv_wr* refused) const {
  if (!says_full(result) || native()->srq != nullptr || capacity_of(native(), *batch_state_).max_recv_wr == 0)
    fail(result, first, refused);
  return stopped_at(find_refused(first, refused).second);
}

Posted SharedReceiveQueue::stop_if_full(int result, const ibv_recv_wr& first,
                                        const ibv_recv_wr* refused) const {
  if (!says_full(result)) fail(result, first, refused);
  return stopped_at(find_refused(first, refused).second);
}

Posted WorkQueue::stop_if_full(int result, const ibv_recv_wr& first, const ibv_recv_wr* refused) const {
  if (!says_full(result)) fail(result, first, refused);
  return stopped_at(find_refused(first, refused).second);
}

void QueuePair::fail(int result, const ibv_send_wr& first, const ibv_send_wr* refused) const {
  // libmlx5 refuses an early send as if the queue were full, and a caller would retry for ever.
  const Failure failure(result == ENOMEM && send_state_problem(native()->state) ? EINVAL : result);
  refuse(failure, native()->context, format("QP {}", number()), first, refused,
         [&](const ibv_send_wr& request, int code) { return send_problem(*this, request, code); });
}

void QueuePair::fail(int result, const ibv_recv_wr& first, const ibv_recv_wr* refused) const {
  const Failure failure(result);
  refuse(failure, native()->context, format("QP {}", number()), first, refused,
         [&](const ibv_recv_wr& request, int code) -> Problem {
           if (native()->srq != nullptr) return "the QP takes its receives from an SRQ: post them there";
           if (type() == QpType::xrc_send || type() == QpType::xrc_recv)
             return "an XRC QP has no receive queue";
           const auto [attributes, creation] = query(IBV_QP_STATE | IBV_QP_CAP);
           if (attributes.qp_state == IBV_QPS_RESET)
             return "the QP is in RESET, and receives need INIT or later";
           return receive_problem(request, code, creation.cap.max_recv_wr, creation.cap.max_recv_sge);
         });
}

void QueuePair::fail_unaddressed() const {
  if (takes_only_batches_ && Internals::state<QpResource>(*this).bypass) {
    throw Error(EINVAL, format("cannot post to QP {}: a DC initiator on the direct data path takes requests "
                               "with a DirectRoute, or in Python the rows of post_send_many with ah",
                               number()));
  }
  if (takes_only_batches_) {
    throw Error(EINVAL, format("cannot post to QP {}: a DC initiator takes only batches, whose requests name "
                               "their targets",
                               number()));
  }
  throw Error(EINVAL, format("cannot post to QP {}: a datagram needs a destination with an address handle",
                             number()));
}

void QueuePair::fail_receive() const {
  throw Error(EINVAL,
              format("cannot post to QP {}: a DC initiator has no receive queue. Messages arrive at a DC "
                     "target, through its SRQ",
                     number()));
}

void SharedReceiveQueue::fail(int result, const ibv_recv_wr& first, const ibv_recv_wr* refused) const {
  refuse(Failure(result), native()->context, "an SRQ", first, refused,
         [&](const ibv_recv_wr& request, int code) {
           const ibv_srq_attr capacity = query();
           return receive_problem(request, code, capacity.max_wr, capacity.max_sge);
         });
}

void SharedReceiveQueue::post(ibv_ops_wr& first) const {
  release_cq_lock_for_post();
  ibv_ops_wr* refused = nullptr;
  const int result = ibv_post_srq_ops(live(*this), &first, &refused);
  if (result == 0) return;
  refuse(Failure(result), native()->context, "the tag matching list of an SRQ", first, refused,
         [](const ibv_ops_wr&, int code) {
           return code == ENOMEM ? Problem("the list of tags, or the queue of operations, is full")
                                 : std::nullopt;
         });
}

void WorkQueue::fail(int result, const ibv_recv_wr& first, const ibv_recv_wr* refused) const {
  refuse(Failure(result), native()->context, "a work queue", first, refused,
         [](const ibv_recv_wr&, int code) {
           return code == ENOMEM ? Problem("the queue is full") : std::nullopt;
         });
}

namespace detail {

ibv_qp_cap capacity_of(ibv_qp* qp, const BatchState& state) {
  return state.capacity ? *state.capacity : QueuePair::borrow(qp).capacity().native();
}

void check_batch_size(const ibv_qp& qp, const ibv_qp_cap& capacity, const BatchSize& size) {
  const auto check_limit = [&](int code, std::size_t found, const char* what, const char* name,
                               std::uint32_t limit) {
    if (found <= limit) return;
    throw Error(code, format("cannot post a batch to QP {}: it has {} {}, but {} is {}", qp.qp_num, found,
                             what, name, limit));
  };
  check_limit(EINVAL, size.most_slices, "SGEs in one request", "max_send_sge", capacity.max_send_sge);
  check_limit(EINVAL, size.most_inline, "bytes of inline data in one request", "max_inline_data",
              capacity.max_inline_data);
  check_limit(ENOMEM, size.requests, "requests", "max_send_wr", capacity.max_send_wr);
}

Posted try_submit_batch(ibv_qp_ex* qp, BatchState& state, const char* problem, BatchSize size) {
  if (problem != nullptr && problem != no_room) refuse_batch(qp, problem);
  if (state.is_recorded) return try_submit_recorded(qp);
  // A caller that does not count its requests may begin its next batch on a full queue, which libmlx5
  // damages.
  if (state.can_look_for_room) {
    state.awaits_first_request.store(true, std::memory_order_relaxed);
    state.admits.store(Addressing::unknown, std::memory_order_relaxed);
  }
  if (problem != nullptr) ibv_wr_abort(qp);
  const int result = problem != nullptr ? ENOMEM : ibv_wr_complete(qp);
  if (result == 0) return {.count = size.requests, .all = true};
  if (!says_full(result) || send_state_problem(qp->qp_base.state)) throw_batch_failure(qp, result);
  const Posted none = stopped_at(0);
  check_batch_size(qp->qp_base, capacity_of(&qp->qp_base, state), size);
  return none;
}

void throw_bad_segmentation(std::size_t header_size, std::uint16_t mss) {
  if (mss == 0) throw Error(EINVAL, "the MSS of a TSO request must not be 0");
  throw Error(EINVAL, format("the TSO header has {} bytes, but its length must fit 16 bits", header_size));
}

void check_tso_header(const BatchState& state, std::size_t size) {
  if (const Problem problem = tso_header_problem(state, size))
    throw Error(EINVAL, format("cannot add the request to the batch: {}", *problem));
}

void throw_remote_overrun(std::uint64_t length, std::uint64_t size) {
  throw Error(ERANGE,
              format("a request of {} bytes is out of range: the remote slice has only {}", length, size));
}

void throw_missing_operation(const char* operation) {
  throw Error(EOPNOTSUPP,
              format("cannot add {} to the batch: the QP was not created with that operation", operation));
}

void throw_batch_misuse(const char* message) {
  throw Error(EINVAL, format("cannot use the batch: {}", message));
}

void throw_not_extended() {
  throw Error(EINVAL,
              "the QP is not an extended one: create it with the operations that its batches will hold");
}

void throw_batch_failure(ibv_qp_ex* qp, int result) {
  const Failure failure(result);
  throw failure.explained(qp->qp_base.context, format("post a batch to QP {}", qp->qp_base.qp_num), [&] {
    const auto [attributes, creation] = QueuePair::borrow(&qp->qp_base).query(IBV_QP_STATE | IBV_QP_CAP);
    if (Problem problem = send_state_problem(attributes.qp_state)) return problem;
    if (failure.has_detail()) return Problem();
    if (provider_of(qp->qp_base.context).has_srd) {
      if (failure.code() == ENOMEM) return Problem(send_queue_full(creation.cap.max_send_wr));
      return Problem(
          format("a request exceeds max_send_sge ({}) or max_inline_data ({}), has flags other than "
                 "signaled and inline, or is not signaled, which EFA needs without sq_sig_all",
                 creation.cap.max_send_sge, creation.cap.max_inline_data));
    }
    // The requests are out of reach by now, and providers use these codes for more than one problem.
    return Problem(format("either a request exceeds max_send_sge ({}) or max_inline_data ({}), or {}",
                          creation.cap.max_send_sge, creation.cap.max_inline_data,
                          send_queue_full(creation.cap.max_send_wr)));
  });
}

}  // namespace detail
}  // namespace verbsmith
