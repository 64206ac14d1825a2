#include "soft/engine/engine.hpp"

#include "soft/engine/efa_network.hpp"
#include "soft/engine/queue_pair.hpp"
#include "soft/log.hpp"

namespace verbsmith::soft {
namespace {

[[gnu::cold, gnu::noinline]] void log_undelivered(const Header& header, const Qp* qp) noexcept {
  if (!is_request(header.type)) return;
  if (qp == nullptr) {
    log_error("dropped a message of QP {:#x}: this process has no QP {:#x}", header.source,
              header.destination);
  } else {
    log_error("QP {:#x} dropped a message of QP {:#x}: it is in {}", qp->number(), header.source,
              rules::qp_state_name(qp->state()));
  }
}

}  // namespace

Device& Engine::add_device(const DeviceProfile& profile, std::span<const ibv_gid_entry> addresses) {
  past_counters_.resize(devices_.size());
  past_counters_.emplace_back(profile.ports.size());
  for (const ibv_port_attr& port : profile.ports) has_dead_port_ |= port.state != IBV_PORT_ACTIVE;
  set_faults(faults_);
  return devices_.emplace_back(*this, profile, static_cast<int>(devices_.size()), addresses);
}

void Engine::set_slot(std::uint32_t slot) noexcept {
  if (std::exchange(slot_, slot) == slot) return;
  ++generation_;
  qps_.restart(slot);
  xrc_srqs_.restart(slot);
}

void Engine::forget_traffic() noexcept {
  set_slot(0);
  subscriptions_.clear();
  shared_qps_.clear();
  for (auto& ports : past_counters_) std::ranges::fill(ports, Counters{});
  scheduler_.started_timers().clear();
  scheduler_.note_clock_stopped();
  timers_.clear();
}

void Engine::clear_counters() {
  for (auto& ports : past_counters_) std::ranges::fill(ports, Counters{});
  for (Qp* qp : shared_qps_.copies()) qp->traffic() = {};
  for (Qp* qp : qps_.owners()) {
    if (qp != nullptr) qp->traffic() = {};
  }
}

void Engine::receive(const Packet& packet) noexcept {
  Qp* qp = qps_.find(packet.header.destination);
  if (may_block_arrivals_ || qp == nullptr || !qp->is_receiving()) [[unlikely]] {
    return receive_slowly(qp, packet);
  }
  qp->transport().receive(packet);
}

void Engine::receive_slowly(Qp* qp, const Packet& packet) noexcept {
  const Header& header = packet.header;
  if (qp == nullptr && header.service == Service::xrc && is_request(header.type)) {
    qp = shared_qps_.receiver_of(header);
    if ((qp == nullptr || !qp->is_receiving()) && slot_of(header.destination) != slot_)
      answer_for_missing_qp(header);
  }
  if (qp != nullptr && (qp->port().is_down() || (faults_ != nullptr && faults_->is_cut_off(*qp, header))))
    return;
  if (qp != nullptr && qp->is_receiving()) return qp->transport().receive(packet);
  log_undelivered(header, qp);
  if (header.type != PacketType::connect || !efa_network::has(*this)) return;
  router_->path_to(header.source)
      .post({.type = PacketType::acknowledge,
             .service = Service::dynamic,
             .destination = header.source,
             .psn = header.psn,
             .key = static_cast<std::uint32_t>(efa_network::no_such_qp),
             .source = header.destination},
            nullptr);
}

// The request has come here for its SRQ's sake. If that is in a shared domain, the notice of the QP may still
// lie unread in another link. It will have been read when the request comes again, so once is enough to ask.
void Engine::answer_for_missing_qp(const Header& request) noexcept {
  constexpr std::size_t most_remembered = 1 << 16;
  if (slot_of(request.source) == slot_) return;
  const Srq* srq = xrc_srqs_.find(request.srq);
  const bool is_shared = srq != nullptr && srq->xrc_domain()->name;
  if (asked_to_repeat_.size() == most_remembered) asked_to_repeat_.clear();
  bool is_new = false;
  if (is_shared)
    errno_result([&] { is_new = asked_to_repeat_.emplace(request.source, request.destination).second; });
  if (is_shared && !is_new) return;
  router_->existing_path_to(request.source)
      .post({.type = PacketType::acknowledge,
             .service = Service::xrc,
             .destination = request.source,
             .psn = request.psn,
             .key = static_cast<std::uint32_t>(is_shared ? Syndrome::repeat_all : Syndrome::invalid_request),
             .source = request.destination},
            nullptr);
}

Qp* Engine::find_qp(std::uint32_t number) const noexcept {
  Qp* qp = qps_.find(number);
  return qp != nullptr ? qp : shared_qps_.copy_of(number);
}

std::shared_ptr<Qp> Engine::find_xrc_receive_qp(const std::shared_ptr<const XrcDomain>& domain,
                                                std::uint32_t number) {
  if (domain->name) return shared_qps_.find(domain, number);
  Qp* qp = qps_.find(number);
  return qp != nullptr && qp->xrc_domain() == domain.get() ? qp->shared_from_this() : nullptr;
}

Device* Engine::find_device(std::string_view name) noexcept {
  const auto found = std::ranges::find(devices_, name, &Device::name);
  return found == devices_.end() ? nullptr : &*found;
}

std::optional<Time> Engine::run_timers() noexcept {
  timers_.start(scheduler_.started_timers());
  const Time time = now();
  const auto next = timers_.run(time);
  scheduler_.settle();
  return scheduler_.has_started_timers() ? time : next;
}

std::uint32_t Engine::subscribe(const Subscription& subscription) {
  constexpr std::ptrdiff_t max_subscriptions = 1 << 13;
  if (std::ranges::count_if(subscriptions_.entries(), &Subscriptions::Entry::is_own) >= max_subscriptions) {
    refuse(ENOMEM, "this process has its limit of {} flow rules and multicast joins", max_subscriptions);
  }
  const Subscriptions::Entry entry{subscription, nullptr, ++last_subscription_};
  subscriptions_.add(entry);
  fabric_.announce(entry);
  return entry.id;
}

void Engine::unsubscribe(std::uint32_t id) noexcept {
  subscriptions_.remove(nullptr, id);
  fabric_.withdraw(id);
}

void Scheduler::run_queued() noexcept {
  for (;;) {
    if (Qp* responder = to_acknowledge_.pop_front()) {
      responder->transport().acknowledge();
    } else if (Sender* sender = to_transmit_.pop_front()) {
      sender->transmit();
    } else {
      break;
    }
  }
  while (Path* path = to_flush_.pop_front()) path->flush();
  has_work_ = false;
}

}  // namespace verbsmith::soft
