#include "card/efa/queue_pair.hpp"

#include "card/efa/states.hpp"
#include "soft/engine/efa_network.hpp"
#include "soft/engine/qp_posting.hpp"
#include "soft/log.hpp"

namespace verbsmith::card::efa {
namespace {

ibv_wr_opcode opcode_of(const Send& send) noexcept {
  const bool has_immediate = send.has(SendHeader::has_immediate);
  if (send.operation() == Operation::send) return has_immediate ? IBV_WR_SEND_WITH_IMM : IBV_WR_SEND;
  if (send.operation() == Operation::read) return IBV_WR_RDMA_READ;
  return has_immediate ? IBV_WR_RDMA_WRITE_WITH_IMM : IBV_WR_RDMA_WRITE;
}

/// For `verbsmith ps` and the counters. The completion has the card's own status.
ibv_wc_status engine_status(Status fault) noexcept {
  if (fault == Status::bad_length) return IBV_WC_LOC_LEN_ERR;
  return fault == Status::invalid_local_key ? IBV_WC_LOC_PROT_ERR : IBV_WC_LOC_QP_OP_ERR;
}

}  // namespace

QueuePair::QueuePair(EfaSession& session, const QpRequest& request, const Layout& layout)
    : CardQp(session, request.user_handle),
      driver_(session),
      capacity_(request.options.capacity),
      sends_(session.bar(), capacity_.max_send_wr, layout.send_size),
      receives_(session.bar(), layout.receive_buffers, sizeof(ReceiveBuffer)) {
  QpOptions options = request.options;
  options.is_sized_by_card = true;
  options.capacity = {sends_.count(), receives_.count(), most_buffers_a_send, most_buffers_a_receive,
                      most_inline_data};
  if (options.type == IBV_QPT_DRIVER) {
    ReceiveQueue::Storage storage({}, std::exchange(options.capacity.max_recv_wr, 0), most_buffers_a_receive);
    EventListener& listener = *this;
    options.srq = &srq_.emplace(session.context(), Srq::Options{.domain = options.domain}, storage, listener);
    options.dynamic = {.initiates = true, .is_target = true, .failure = DynamicOptions::Failure::request};
    reorderer_ = session.make_reorderer(*this);
  }
  make(options);
  receive_queue().set_source(this);
}

std::uint32_t QueuePair::first_number() const noexcept { return efa_network::short_number(qp().number()); }

void QueuePair::modify(const ibv_qp_attr& wanted, int mask, Command& /*command*/) {
  if (reorderer_) reorderer_->release_all();
  modify_efa_qp(qp(), wanted, mask);
  if (qp().state() != IBV_QPS_RESET) return;
  // The provider counts from zero again, and rings for that only with its next post.
  sends_.doorbell() = receives_.doorbell() = fetched_sends_ = fetched_buffers_ = 0;
  receive_queue().clear();
}

ibv_qp_attr QueuePair::query() const noexcept {
  ibv_qp_attr attributes = query_efa_qp(qp());
  attributes.cap = capacity_;
  return attributes;
}

// The engine flushes no SRQ, and the application knows of none.
void QueuePair::on_event(ibv_event_type event) noexcept {
  if (event == IBV_EVENT_QP_LAST_WQE_REACHED) return flush_receives();
  if (event != IBV_EVENT_COMM_EST) report(event);
}

void QueuePair::flush_receives() noexcept { receive_queue().flush(*qp().receive_cq(), qp().number()); }

bool QueuePair::take_receives() noexcept {
  if (!fetch()) return false;
  if (qp().state() == IBV_QPS_ERR) flush_receives();
  if (srq_) srq_->post(nullptr, nullptr);  // which looks after the senders that wait
  return true;
}

bool QueuePair::fetch() noexcept {
  if (qp().state() == IBV_QPS_RESET || qp().is_orphaned()) return false;
  const std::uint16_t posted = receives_.rung();
  if (!note_doorbell(posted != fetched_buffers_)) return false;
  const std::uint32_t room = receives_.count() - *receive_queue().slots_in_use();
  if (static_cast<std::uint16_t>(posted - fetched_buffers_) > room) {
    log_error("the receive doorbell of EFA QP {:#x} says {} after {}, but its ring has room for only {} more",
              first_number(), posted, fetched_buffers_, room);
    fetched_buffers_ = posted;
    qp().note_overrun();
    return true;
  }
  while (fetched_buffers_ != posted) {
    const PostedReceive receive = read_receive(receives_.entries(), fetched_buffers_,
                                               static_cast<std::uint16_t>(posted - fetched_buffers_));
    fetched_buffers_ += receive.buffer_count;
    take_receive(receive);
  }
  return true;
}

void QueuePair::take_receive(const PostedReceive& receive) noexcept {
  if (receive.fault) {
    const std::uint64_t id =
        RequestId{receive.id, receive.fault.status, CompletionEntry::of_receive}.packed();
    log_error("EFA QP {:#x} cannot take receive {} ({} buffers): {}", first_number(), receive.id,
              receive.buffer_count, receive.fault.reason);
    return qp().complete_receive(
        *qp().receive_cq(),
        {.plain = {.wr_id = id, .status = engine_status(receive.fault.status), .qp_num = qp().number()}});
  }
  auto buffers = receive.buffers;
  ibv_recv_wr request{
      .wr_id = receive.id, .sg_list = buffers.data(), .num_sge = static_cast<int>(receive.buffer_count)};
  ibv_recv_wr* bad = nullptr;
  receive_queue().post(&request, &bad, "a card's receive");
}

bool QueuePair::take_sends() noexcept {
  Qp& target = qp();
  if (target.state() < IBV_QPS_RTS || target.is_orphaned()) return false;
  const std::uint16_t posted = sends_.rung();
  if (!note_doorbell(posted != fetched_sends_)) {
    // Nothing tells when such a program polls.
    if (reorderer_ && Watcher::has_direct_use()) reorderer_->release_all();
    return false;
  }
  const std::uint32_t room = sends_.count() - (target.sends().posted() - target.sends().completed()) -
                             (reorderer_ ? reorderer_->size() : 0);
  if (static_cast<std::uint16_t>(posted - fetched_sends_) > room) {
    log_error("the send doorbell of EFA QP {:#x} says {} after {}, but its ring has room for only {} more",
              first_number(), posted, fetched_sends_, room);
    fetched_sends_ = posted;
    if (target.state() != IBV_QPS_ERR) target.raise(IBV_EVENT_QP_FATAL);
    target.enter_error();
    return true;
  }
  const SendLimits limits{.has_rdma = srq_.has_value(),
                          .message_size = target.port().attributes().max_msg_sz};
  while (fetched_sends_ != posted) take_send(read_send(sends_.at(fetched_sends_++), limits));
  target.start_sending();
  return true;
}

void QueuePair::take_send(Send send) noexcept {
  const Route* route =
      driver_.addresses().route_of(qp().memory_access().protection(), send.header.address_handle);
  if (!send.fault && route == nullptr)
    send.fault = {Status::invalid_address_handle, "its protection domain has no such address handle"};
  if (send.fault && is_logging()) {
    errno_result([&] {
      log_error("EFA QP {:#x} cannot carry out {}: {}", first_number(), send.describe(), send.fault.reason);
    });
  }
  const Route way = route != nullptr ? *route : Route{};
  reorderer_ ? reorderer_->hold(send, way) : enqueue(send, way);
}

void QueuePair::enqueue(const Send& send, const Route& route) noexcept {
  if (qp().is_orphaned()) return;
  const SendHeader& header = send.header;
  const ibv_sge inline_data{reinterpret_cast<std::uintptr_t>(send.inline_data.data()), header.length, 0};
  const std::uint32_t destination = efa_network::long_number(header.destination);
  DecodedRequest request{.peer = {.route = route, .key = header.queue_key, .number = destination}};
  if (send.fault) {
    const std::uint8_t flags = CompletionEntry::of_send | CompletionEntry::flags_for(send.operation());
    request.work = {.id = RequestId{header.id, send.fault.status, flags}.packed(), .opcode = IBV_WR_DRIVER1};
    request.status = engine_status(send.fault.status);
  } else {
    const bool is_inline = send.has(SendHeader::is_inline);
    request.work = {
        .id = header.id,
        .opcode = opcode_of(send),
        .flags = (send.has(SendHeader::wants_completion) ? unsigned{IBV_SEND_SIGNALED} : 0) |
                 (is_inline ? unsigned{IBV_SEND_INLINE} : 0),
        .entries = is_inline ? std::span(&inline_data, 1) : std::span(send.buffers).first(send.buffer_count),
        .immediate = htobe32(header.immediate),
        .remote_address = send.remote.address,
        .remote_key = srq_ ? send.remote.key : header.queue_key,
        .remote_number = destination};
  }
  if (qp().send_check() != nullptr)
    request.address_handle =
        driver_.addresses().route_of(qp().memory_access().protection(), header.address_handle);
  qp().enqueue_decoded(request);
}

void QueuePair::start_sending() noexcept {
  if (!qp().is_orphaned()) qp().start_sending();
}

}  // namespace verbsmith::card::efa
