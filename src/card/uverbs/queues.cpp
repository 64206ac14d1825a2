#include "card/uverbs/queues.hpp"

#include "card/uverbs/session.hpp"

namespace verbsmith::card {

CardCq::CardCq(Session& session, const CqRequest& request)
    : CardCq(session, request, Cq::Storage::for_sink(session.device(), request.entries)) {}

CardCq::CardCq(Session& session, const CqRequest& request, Cq::Storage storage)
    : Queue(session, request.user_handle),
      cq_(session.context(), {.wants_timestamps = request.wants_timestamps, .sink = this}, storage, *this),
      channel_(request.channel) {}

CardCq::~CardCq() {
  if (cq_.is_armed()) Runtime::get().policy().count_armed(-1);
  cq_.disarm();
}

void CardCq::resize(std::uint32_t /*entries*/, Command& /*command*/) {
  session().device().require(false, "resizing a CQ");
}

void CardCq::set_size(std::uint32_t entries) {
  Cq::Storage storage = Cq::Storage::for_sink(session().device(), entries);
  cq_.resize(storage);
}

void CardCq::arm(bool solicited_only, bool is_due) noexcept {
  if (!cq_.is_armed()) Runtime::get().policy().count_armed(1);
  cq_.arm(solicited_only);
  if (is_due) cq_.notify(true);
}

void CardCq::on_completion() noexcept {
  Runtime::get().policy().count_armed(-1);
  send_completion_event();
}

void CardCq::send_completion_event() noexcept {
  if (!channel_) return;
  ++completion_events_;
  channel_->push(ib_uverbs_comp_event_desc{user_handle()});
}

std::uint32_t CardCq::withdraw_completion_events() noexcept {
  const auto channel = std::exchange(channel_, nullptr);
  if (!channel || completion_events_ == 0) return 0;
  return completion_events_ - std::min(completion_events_, channel->withdraw(user_handle()));
}

CardSrq::CardSrq(Session& session, const SrqRequest& request)
    : CardSrq(session, request, Srq::allocate(session.device(), request.options, request.size, {})) {}

CardSrq::CardSrq(Session& session, const SrqRequest& request, ReceiveQueue::Storage storage)
    : PostedQueue(session, request.user_handle),
      srq_(session.context(), request.options, storage, *this),
      xrc_domain_(request.xrc_domain) {}

CardWq::CardWq(Session& session, const WqRequest& request)
    : CardWq(session, request, ReceiveQueue::Storage({}, request.depth, request.entries)) {}

CardWq::CardWq(Session& session, const WqRequest& request, ReceiveQueue::Storage storage)
    : PostedQueue(session, request.user_handle),
      wq_(session.context(), *request.domain, *request.cq, request.flags, storage, *this) {}

CardIndirectionTable::CardIndirectionTable(Session& session, std::span<Wq* const> queues)
    : Object(session), table(session.device(), queues) {}

CardQp::CardQp(Session& session, std::uint64_t user_handle, CardXrcDomain* xrc_domain)
    : PostedQueue(session, user_handle), xrc_domain_(xrc_domain) {}

void CardQp::make(QpOptions options) {
  signals_all = std::exchange(options.signals_all, false);
  QpPlan plan(session().device(), std::move(options), {});
  EventListener& listener = *this;
  qp_ = std::make_shared<Qp>(session().shared_context(), plan, listener);
  session().engine().shared_qps().hold(qp_);
}

void CardQp::adopt(std::shared_ptr<Qp> qp) {
  qp_ = std::move(qp);
  qp_->add_listener(*this);
  session().engine().shared_qps().hold(qp_);
}

void CardQp::modify(const ibv_qp_attr& wanted, int mask, Command& /*command*/) { qp_->modify(wanted, mask); }

void CardQp::retire() noexcept {
  if (!qp_) return;
  qp_->remove_listener(*this);
  session().engine().shared_qps().release(*qp_);
  if (qp_.use_count() == 1) qp_->retire();
  qp_.reset();
}

}  // namespace verbsmith::card
