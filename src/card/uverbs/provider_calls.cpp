#include "card/uverbs/provider_calls.hpp"

#include <sys/stat.h>

#include "card/uverbs/node.hpp"
#include "card/uverbs/session.hpp"
#include "soft/race_detector.hpp"
#include "soft/runtime/fault_rules.hpp"
#include "soft/runtime/guards.hpp"
#include "soft/runtime/unrequested_fields.hpp"
#include "soft/strict/checked_cq.hpp"
#include "soft/strict/strict.hpp"

namespace verbsmith::card {
namespace {

// A process has one kind of card, and so one provider.
constinit ibv_context_ops providers{};
constinit decltype(verbs_context::query_rt_values) providers_query_rt_values = nullptr;

template <typename Kind>
Kind& object_of(const auto* named) noexcept {
  return *static_cast<Kind*>(Object::at(named->handle));
}

[[gnu::cold, gnu::noinline]] int consult_rules(const Queue& queue, const char* name) noexcept {
  return errno_result(name, [&] { check_call(&queue.session().context(), name, false); });
}

/// The errno with which a fault rule fails a call, or 0.
int injected_error(const Queue& queue, const char* name) noexcept {
  return are_faults_in_use() ? consult_rules(queue, name) : 0;
}

/// Has the provider ring a doorbell, and then calls `take` under the lock.
int ring(Queue& queue, auto call, auto take) {
  const Queue::Call wrapped(queue, Runtime::get().lock().is_biased());
  const int result = call();
  const LockGuard guard;
  // The Watcher takes over what a signal handler has posted, and the queues of a parent are not a child's to
  // read.
  if (!guard.is_nested() && queue.watch_hook.linked()) take(guard.runtime());
  return result;
}

std::optional<std::uint32_t> number_of(const ibv_qp* qp) noexcept { return qp->qp_num; }
std::optional<std::uint32_t> number_of(const void* /*shared_queue*/) noexcept { return std::nullopt; }
const Qp* qp_of(const CardQp* queue) noexcept { return &queue->qp(); }
const Qp* qp_of(const void* /*shared_queue*/) noexcept { return nullptr; }

int ring_for_sends(PostedQueue& queue, auto call) {
  return ring(queue, call, [&](Runtime&) { queue.take_sends(); });
}

/// The provider must be called without the lock, since it waits for locks of its own whose holders may post
/// or poll. So the Watcher, or a thread that delivers a message, may read the requests before this one does.
template <typename Request>
int ring_strictly(auto& queue, const auto* named, const Request* requests, auto call) {
  std::optional<strict::Announcement> announcement;
  if (const LockGuard guard; !guard.is_nested())
    announcement.emplace(requests, qp_of(&queue), number_of(named));
  const int result = ring(queue, call, [&](Runtime&) {
    std::is_same_v<Request, ibv_send_wr> ? queue.take_sends() : queue.take_receives();
    announcement.reset();
  });
  if (announcement) {
    const LockGuard guard;
    announcement.reset();
  }
  return result;
}

template <bool is_strict, typename Request>
int post(auto& owner, const char* name, auto call, auto* named, Request* request, Request** bad) {
  PostedQueue& queue = owner;
  if (const int error = injected_error(queue, name)) {
    *bad = request;
    return error;
  }
  const auto have_provider_post = [&] { return call(named, request, bad); };
  if constexpr (is_strict) {
    return ring_strictly(owner, named, request, have_provider_post);
  } else {
    return ring(queue, have_provider_post, [&](Runtime& runtime) {
      if constexpr (std::is_same_v<Request, ibv_send_wr>) {
        queue.take_sends();
      } else if (runtime.policy().is_polling()) {
        queue.note_receives();
      } else {
        queue.take_receives();
      }
    });
  }
}

/// What a PollGuard does for the soft device.
[[gnu::always_inline]] inline void make_progress(CardCq& queue) noexcept {
  Runtime& runtime = Runtime::get();
  runtime.lock().give_way();
  if (!runtime.lock_engine()) return;
  if (queue.watch_hook.linked()) {
    if (Watcher::has_direct_use()) Watcher::get().look_at_all();
    queue.before_poll();
    runtime.engine().scheduler().settle();
    const std::uint32_t waiting = queue.cq().size();
    runtime.poll(waiting != 0);
    queue.cq().note_poll((waiting | queue.cq().size()) == 0);
    if (runtime.policy().should_pause()) return runtime.unlock_and_pause(queue.cq());
  }
  runtime.lock().unlock();
}

// Strict mode has entry points of its own, so that it costs nothing while it is off.
template <bool is_strict>
[[gnu::flatten]] int post_send(ibv_qp* qp, ibv_send_wr* request, ibv_send_wr** bad) {
  return post<is_strict>(object_of<CardQp>(qp), "ibv_post_send", providers.post_send, qp, request, bad);
}

template <bool is_strict>
[[gnu::flatten]] int post_recv(ibv_qp* qp, ibv_recv_wr* request, ibv_recv_wr** bad) {
  return post<is_strict>(object_of<CardQp>(qp), "ibv_post_recv", providers.post_recv, qp, request, bad);
}

template <bool is_strict>
int post_srq_recv(ibv_srq* srq, ibv_recv_wr* request, ibv_recv_wr** bad) {
  return post<is_strict>(object_of<CardSrq>(srq), "ibv_post_srq_recv", providers.post_srq_recv, srq, request,
                         bad);
}

template <bool is_strict>
int post_wq_recv(ibv_wq* wq, ibv_recv_wr* request, ibv_recv_wr** bad) {
  auto& queue = object_of<CardWq>(wq);
  return post<is_strict>(queue, "ibv_post_wq_recv", queue.providers_post_recv, wq, request, bad);
}

int bind_mw(ibv_qp* qp, ibv_mw* window, ibv_mw_bind* bind) {
  return ring_for_sends(object_of<CardQp>(qp), [&] { return providers.bind_mw(qp, window, bind); });
}

template <bool is_strict>
int wr_complete(ibv_qp_ex* qp) {
  auto& queue = object_of<CardQp>(&qp->qp_base);
  if (const int error = injected_error(queue, "ibv_post_send")) {
    qp->wr_abort(qp);
    return error;
  }
  const auto have_provider_post = [&] { return queue.providers_wr_complete(qp); };
  if constexpr (is_strict)
    return ring_strictly<ibv_send_wr>(queue, &qp->qp_base, nullptr, have_provider_post);
  else
    return ring_for_sends(queue, have_provider_post);
}

// libmlx5 sets `wr_complete` anew after each change of state.
template <bool is_strict>
void wr_start(ibv_qp_ex* qp) {
  auto& queue = object_of<CardQp>(&qp->qp_base);
  queue.providers_wr_start(qp);
  if (qp->wr_complete != wr_complete<is_strict>)
    queue.providers_wr_complete = std::exchange(qp->wr_complete, wr_complete<is_strict>);
}

int poll_cq(ibv_cq* cq, int wanted, ibv_wc* completions) {
  auto& queue = object_of<CardCq>(cq);
  if (const int error = injected_error(queue, "ibv_poll_cq")) return -error;
  make_progress(queue);
  return providers.poll_cq(cq, wanted, completions);
}

int start_poll(ibv_cq_ex* cq, ibv_poll_cq_attr* attributes) {
  auto& queue = object_of<CardCq>(cq);
  if (const int error = injected_error(queue, "ibv_poll_cq")) return error;
  make_progress(queue);
  return queue.providers_start_poll(cq, attributes);
}

/// False if the program is to find nothing.
bool begin_strict_poll(CardCq& queue, std::uint32_t wanted) noexcept {
  make_progress(queue);
  const LockGuard guard;
  if (guard.is_nested()) return false;
  if (strict::CheckedCq::of(queue.cq()).begin_providers_poll(wanted)) return true;
  queue.on_poll_denied();
  return false;
}

int poll_cq_strictly(ibv_cq* cq, int wanted, ibv_wc* completions) {
  auto& queue = object_of<CardCq>(cq);
  if (const int error = injected_error(queue, "ibv_poll_cq")) return -error;
  if (!begin_strict_poll(queue, std::max(wanted, 0))) return 0;
  const int count = providers.poll_cq(cq, wanted, completions);
  strict::CheckedCq::of(queue.cq())
      .end_providers_poll({completions, static_cast<std::size_t>(std::max(count, 0))});
  return count;
}

int start_poll_strictly(ibv_cq_ex* cq, ibv_poll_cq_attr* attributes) {
  auto& queue = object_of<CardCq>(cq);
  if (const int error = injected_error(queue, "ibv_poll_cq")) return error;
  // The provider refuses what it does not know.
  if (attributes != nullptr && attributes->comp_mask != 0) return queue.providers_start_poll(cq, attributes);
  if (!begin_strict_poll(queue, UINT32_MAX)) return ENOENT;
  const int result = queue.providers_start_poll(cq, attributes);
  if (result != 0) strict::CheckedCq::of(queue.cq()).end_providers_poll();
  if (result == 0) strict::CheckedCq::of(queue.cq()).poller = __builtin_thread_pointer();
  return result;
}

void end_poll_strictly(ibv_cq_ex* cq) {
  auto& queue = object_of<CardCq>(cq);
  strict::CheckedCq::of(queue.cq()).poller = nullptr;
  queue.providers_end_poll(cq);
  strict::CheckedCq::of(queue.cq()).end_providers_poll();
}

/// Has the readers of an extended CQ give garbage for a failed completion, as a plain poll does.
void spoil_readers(CardCq& queue, ibv_cq_ex& named) {
  queue.providers_readers = std::make_unique<const ibv_cq_ex>(named);
#define VERBSMITH_SPOIL(reader, field)                             \
  if (named.reader != nullptr) {                                   \
    named.reader = [](ibv_cq_ex* cq) {                             \
      auto& own = object_of<CardCq>(cq);                           \
      auto value = own.providers_readers->reader(cq);              \
      if (cq->status == IBV_WC_SUCCESS) return value;              \
      ibv_wc completion{.wr_id = cq->wr_id, .status = cq->status}; \
      completion.field = value;                                    \
      strict::CheckedCq::of(own.cq()).spoil(completion);           \
      return value = completion.field;                             \
    };                                                             \
  }
  VERBSMITH_SPOIL(read_opcode, opcode)
  VERBSMITH_SPOIL(read_byte_len, byte_len)
  VERBSMITH_SPOIL(read_imm_data, imm_data)
  VERBSMITH_SPOIL(read_src_qp, src_qp)
  VERBSMITH_SPOIL(read_wc_flags, wc_flags)
  VERBSMITH_SPOIL(read_slid, slid)
  VERBSMITH_SPOIL(read_sl, sl)
  VERBSMITH_SPOIL(read_dlid_path_bits, dlid_path_bits)
#undef VERBSMITH_SPOIL
}

int req_notify_cq(ibv_cq* cq, int solicited_only) {
  auto& queue = object_of<CardCq>(cq);
  if (const int error = injected_error(queue, "ibv_req_notify_cq")) return error;
  int error = 0;
  return ring(
      queue, [&] { return error = providers.req_notify_cq(cq, solicited_only); },
      [&](Runtime& runtime) {
        if (error != 0) return;
        if (queue.cq().check() != nullptr) strict::CheckedCq::of(queue.cq()).stop_holding_back();
        queue.take_arming();
        runtime.prepare_to_sleep();
        runtime.fabric().check_peers_before_sleep();
      });
}

int query_rt_values(ibv_context* context, ibv_values_ex* values) {
  errno_result([] {
    const CallGuard guard;
    for_each_session([](Session& session) { session.update_clock(); });
  });
  return providers_query_rt_values(context, values);
}

template <typename Function>
void wrap(Function*& pointer, Function*& original, Function* wrapper) noexcept {
  if (pointer != nullptr && pointer != wrapper) original = std::exchange(pointer, wrapper);
}

template <typename Struct>
std::optional<Struct> peek(std::uintptr_t address) noexcept {
  Struct copy;
  return read_user_memory(address, std::as_writable_bytes(std::span(&copy, 1))) ? std::optional(copy)
                                                                                : std::nullopt;
}

/// The application's struct for an object, or null if the command did not come from libibverbs.
template <typename Struct>
Struct* struct_of(const Object& object) noexcept {
  ibv_context* context = object.session().wrapped_context;
  // Each of the structs begins with its context.
  const bool is_there = context != nullptr && peek<ibv_context*>(object.user_handle()) == context;
  return is_there ? reinterpret_cast<Struct*>(object.user_handle()) : nullptr;
}

}  // namespace

void wrap_context_of(const CardCq& cq) noexcept {
  Session& session = cq.session();
  if (session.wrapped_context != nullptr) return;
  ibv_context* context = peek<ibv_context*>(cq.user_handle()).value_or(nullptr);
  const auto copy = peek<ibv_context>(reinterpret_cast<std::uintptr_t>(context));
  struct stat status{};
  if (!copy || copy->abi_compat != __VERBS_ABI_IS_EXTENDED || ::fstat(copy->cmd_fd, &status) != 0 ||
      status.st_ino != session.bar().inode())
    return;
  session.wrapped_context = context;
  const bool is_strict = strict::is_in_force();
  wrap(context->ops.post_send, providers.post_send, is_strict ? post_send<true> : post_send<false>);
  wrap(context->ops.post_recv, providers.post_recv, is_strict ? post_recv<true> : post_recv<false>);
  wrap(context->ops.post_srq_recv, providers.post_srq_recv,
       is_strict ? post_srq_recv<true> : post_srq_recv<false>);
  wrap(context->ops.bind_mw, providers.bind_mw, bind_mw);
  wrap(context->ops.poll_cq, providers.poll_cq, is_strict ? poll_cq_strictly : poll_cq);
  wrap(context->ops.req_notify_cq, providers.req_notify_cq, req_notify_cq);
  wrap(verbs_get_ctx(context)->query_rt_values, providers_query_rt_values, query_rt_values);
}

// A provider's plain CQ or QP has the room of an extended one, with zeros in it.

Cq& wrapped_cq(Session& session, std::uint32_t handle) {
  auto& cq = session.find<CardCq>(handle);
  auto* named = cq.providers_start_poll == nullptr ? struct_of<ibv_cq_ex>(cq) : nullptr;
  if (named == nullptr || named->start_poll == nullptr) return cq.cq();
  wrap(named->start_poll, cq.providers_start_poll, strict::is_in_force() ? start_poll_strictly : start_poll);
  if (strict::is_in_force()) {
    wrap(named->end_poll, cq.providers_end_poll, end_poll_strictly);
    spoil_readers(cq, *named);
    report_unrequested_fields(*named);
  }
  return cq.cq();
}

void wrap_calls(CardQp& qp) noexcept {
  if (qp.qp().state() != IBV_QPS_RESET || qp.qp().send_cq() == nullptr) return;
  if (auto* named = struct_of<ibv_qp_ex>(qp))
    wrap(named->wr_start, qp.providers_wr_start, strict::is_in_force() ? wr_start<true> : wr_start<false>);
}

void wrap_calls(CardWq& wq) noexcept {
  if (auto* named = struct_of<ibv_wq>(wq))
    wrap(named->post_recv, wq.providers_post_recv,
         strict::is_in_force() ? post_wq_recv<true> : post_wq_recv<false>);
}

}  // namespace verbsmith::card
