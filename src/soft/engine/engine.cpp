#include "soft/engine/engine.hpp"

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
  scheduler_.started_timers().clear();
  scheduler_.note_clock_stopped();
  timers_.clear();
}

void Engine::receive(const Packet& packet) noexcept {
  Qp* qp = qps_.find(packet.header.destination);
  // Only a fault rule takes a port down.
  if (faults_ != nullptr && qp != nullptr && qp->port().is_down()) [[unlikely]] {
    return;
  }
  if (qp == nullptr || !qp->is_receiving()) [[unlikely]] {
    return log_undelivered(packet.header, qp);
  }
  qp->transport().receive(packet);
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
