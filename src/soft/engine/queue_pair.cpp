// A QP's making and end, its completions, and how it fails.
#include "soft/engine/queue_pair.hpp"

#include "soft/engine/diagnosis.hpp"
#include "soft/engine/efa_network.hpp"

namespace verbsmith::soft {
namespace {

std::unique_ptr<Transport> make_transport(Qp& qp) {
  if (qp.type() == IBV_QPT_DRIVER) return make_dynamic_transport(qp);
  if (qp.type() == IBV_QPT_UD) return make_datagram_transport(qp);
  return qp.type() == IBV_QPT_RAW_PACKET ? make_ethernet_transport(qp) : make_connected_transport(qp);
}

// libefa finds a QP by as many low bits of its number as `max_qp` needs.
bool suits_efa(const Qp& qp, std::uint32_t index) noexcept {
  const std::uint32_t distance = std::bit_ceil(static_cast<std::uint32_t>(qp.device().limits().max_qp));
  if (index >= efa_network::indices) return false;
  for (std::uint32_t other = index % distance; other < efa_network::indices; other += distance) {
    const Qp* owner = qp.engine().qps().owners()[other];
    if (other != index && owner != nullptr && &owner->device() == &qp.device()) return false;
  }
  return true;
}

std::uint32_t take_number(Qp& qp) {
  constexpr std::uint32_t all = 1U << index_bits;
  NumberTable<Qp>& numbers = qp.engine().qps();
  if (!efa_network::has(qp.port())) return numbers.add(qp);
  for (std::uint32_t tries = 0; tries < all; ++tries) {
    const std::uint32_t number = numbers.add(qp);
    if (suits_efa(qp, number % all)) return number;
    numbers.remove(number, qp);
  }
  refuse(ENOMEM, "the EFA devices of a process have {} QP numbers together, and none is free",
         efa_network::indices);
}

void count_send(const AttachedCounters& counters, const SendRequest& request, bool succeeded) noexcept {
  using Kind = rules::Opcode::Kind;
  using Work = AttachedCounters::Work;
  const Kind kind = request.info().kind;
  if (kind == Kind::send) counters.count(Work::send, succeeded, request.length);
  if (kind == Kind::write) counters.count(Work::write, succeeded, request.length);
  if (kind == Kind::read) counters.count(Work::read, succeeded, request.length);
}

}  // namespace

Qp::Qp(std::shared_ptr<Context> context, QpPlan& plan, EventListener& listener,
       std::optional<std::uint32_t> number)
    : engine_(context->engine()),
      scheduler_(&engine_.scheduler()),
      port_(&context->device().port(1)),
      type_(plan.options_.type),
      signals_all_(plan.options_.signals_all),
      has_receive_queue_(plan.has_receive_queue()),
      most_bytes_in_completion_(plan.options_.most_bytes_in_completion),
      attributes_{.cap = plan.options_.capacity},
      receives_({engine_.keys(), plan.options_.domain != nullptr ? plan.options_.domain->protection() : 0}),
      send_cq_(plan.options_.send_cq),
      receive_cq_(plan.options_.receive_cq),
      srq_(plan.options_.srq),
      dynamic_(plan.options_.dynamic),
      local_work_(plan.options_.local_work),
      user_index_(plan.options_.user_index),
      create_flags_(plan.options_.create_flags),
      max_tso_header_(plan.options_.max_tso_header.value_or(0)),
      context_(std::move(context)),
      quota_(number ? Quota() : device().claim(Device::Resource::qp)),
      xrc_domain_(plan.options_.xrc_domain),
      listeners_{&listener} {
  const QpOptions& options = plan.options_;
  if (options.domain != nullptr) domain_ = options.domain->use(*context_);
  if (options.hash) {
    scaling_.table = Use(options.table);
    scaling_.fields = options.hash->rx_hash_fields_mask;
    std::copy_n(options.hash->rx_hash_key, scaling_.key.size(), scaling_.key.begin());
    // It has no queues and so no states: its work queues have them.
    attributes_.qp_state = IBV_QPS_RTS;
  }
  transport_ = make_transport(*this);
  if (Checker* checker = engine_.checker()) {
    send_check_ = checker->check_sends(*this);
    receives_.set_check(checker->check_receives(*this));
  }
  number_ = number ? *number : take_number(*this);

  // Nothing below can fail, so no allocator's memory is freed under the lock.
  generation_ = engine_.generation();
  sends_ = std::move(plan.sends_);
  receives_.move_to(plan.receives_);
}

void Qp::retire() noexcept {
  if (!is_orphaned()) {
    for (const auto id : subscriptions_) engine_.unsubscribe(id);
    engine_.shared_qps().on_retired(*this);
    hand_in_counters();
  }
  generation_ = 0;
  engine_.qps().remove(number_, *this);
  reset();
}

std::array<QueueMemory, 2> Qp::release_memory() noexcept {
  retire();
  return {sends_.release_memory(), receives_.release_memory()};
}

void Qp::refuse_if_orphaned() const {
  if (is_orphaned()) refuse(EINVAL, "the QP was inherited through fork, or its context is closed");
}

void Qp::refuse_use(ibv_qp_state lowest_state) const {
  refuse_if_orphaned();
  refuse(EINVAL, "the QP is in {}, and this needs {}", rules::qp_state_name(state()),
         rules::qp_state_name(lowest_state));
}

int Qp::refusal_of_receives() const noexcept {
  return errno_result("ibv_post_recv", [&] {
    if (state() < IBV_QPS_INIT || is_orphaned()) refuse_use(IBV_QPS_INIT);
    refuse(EINVAL, "this QP has no receive queue of its own: post to its SRQ or WQ");
  });
}

// By value, so that the common path need not have the request in memory.
void Qp::check_extra(WorkRequest request) const {
  const rules::Opcode& info = request.info();
  device().require(
      info.kind != rules::Opcode::Kind::atomic || device().limits().atomic_cap != IBV_ATOMIC_NONE, "atomics");
  if (info.extra != WorkRequest::Extra::tso_header) return;
  if (request.tso.bytes == nullptr || request.tso.size == 0 || request.tso.mss == 0) {
    refuse(EINVAL, "a TSO request needs a header and an MSS");
  }
  if (request.tso.size > max_tso_header_) {
    refuse(EINVAL, "the TSO header has {} bytes, and the QP's max_tso_header is {}", request.tso.size,
           max_tso_header_);
  }
}

void Qp::tell_of_post(SendRequest& slot, std::span<const ibv_sge> entries, const void* address) noexcept {
  if (send_check_) send_check_->on_send(slot, entries, address);
  if (FaultInjector* faults = engine_.faults()) faults->on_post(*this, slot);
}

void Qp::complete_send(ibv_wc_status status) noexcept {
  const SendRequest& request = sends_.pop();
  if (request.origin != SendRequest::Origin::application) [[unlikely]] {
    return complete_rendezvous(request, status);
  }
  if (counters_.any()) [[unlikely]] {
    count_send(counters_, request, status == IBV_WC_SUCCESS);
  }
  if (status == IBV_WC_SUCCESS && !request.has(IBV_SEND_SIGNALED)) return;
  complete(*send_cq_, sends_.completion({.wr_id = request.id,
                                         .status = status,
                                         .opcode = static_cast<ibv_wc_opcode>(request.info().completion),
                                         .byte_len = request.length,
                                         .qp_num = number_}));
}

void Qp::complete_rendezvous(const SendRequest& request, ibv_wc_status status) noexcept {
  // A rendezvous that found no slots waits like a message that found no receive.
  if (request.origin != SendRequest::Origin::rendezvous_read) return srq_->queue().wake_waiter();
  complete(*srq_->cq(),
           {.plain = {.wr_id = request.id,
                      .status = status,
                      .opcode = IBV_WC_TM_RECV,
                      .byte_len = request.length,
                      .qp_num = number_,
                      .wc_flags = status == IBV_WC_SUCCESS ? unsigned{IBV_WC_TM_DATA_VALID} : 0}});
}

void Qp::hand_in_counters() noexcept {
  engine_.past_counters(device(), *port_) += std::exchange(traffic_, {});
}

void Qp::note_failure(ibv_wc_status status, std::uint64_t& counter) noexcept {
  if (status == IBV_WC_WR_FLUSH_ERR) return;
  ++counter;
  if (first_failure_ == IBV_WC_SUCCESS) first_failure_ = status;
}

void Qp::fail_only_send(ibv_wc_status status) noexcept {
  note_failure(status, traffic_.requester_errors);
  // Of a request that it could not decode, the front end has said more.
  if (sends_.front().opcode != IBV_WR_DRIVER1) log_failed_send(*this, sends_.front(), status);
  complete_send(status);
}

void Qp::fail_send(ibv_wc_status status) noexcept {
  fail_only_send(status);
  if (is_reliable()) return enter_error();
  attributes_.qp_state = IBV_QPS_SQE;
  flush();
}

void Qp::flush() noexcept {
  while (!sends_.empty()) complete_send(IBV_WC_WR_FLUSH_ERR);
  if (state() != IBV_QPS_ERR) return;
  for (Receive receive; receives_.take(receive);) {
    complete_receive(*receive_cq_, receive.completion(IBV_WC_WR_FLUSH_ERR, number_));
  }
}

void Qp::enter_error() noexcept {
  if (state() == IBV_QPS_ERR) return;
  if (send_check_) send_check_->on_failing();
  if (QueueCheck* check = receives_.check()) check->on_failing();
  attributes_.qp_state = IBV_QPS_ERR;
  attributes_.sq_draining = 0;
  transport_->halt();
  flush();
  if (srq_) raise(IBV_EVENT_QP_LAST_WQE_REACHED);
  engine_.shared_qps().on_changed(*this, error_event_);
}

void Qp::raise(ibv_event_type event) noexcept {
  if (event == IBV_EVENT_QP_FATAL || event == IBV_EVENT_QP_REQ_ERR || event == IBV_EVENT_QP_ACCESS_ERR) {
    error_event_ = event;
  }
  for (EventListener* listener : listeners_) listener->on_event(event);
}

// The QP fails later, in `transmit`: whoever is completing its requests is still working on its queues.
void Qp::note_overrun() noexcept {
  if (!is_receiving()) return;
  has_overrun_ = true;
  transmit_hook.unlink();
  queue_transmit();
}

void Qp::fail_for_overrun() noexcept {
  has_overrun_ = false;
  if (is_receiving()) raise(IBV_EVENT_QP_FATAL);
  enter_error();
}

}  // namespace verbsmith::soft
