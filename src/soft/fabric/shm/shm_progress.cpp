// Reading the links, and telling peers whether they must ring the doorbell.
#include "soft/fabric/shm/shm_fabric.hpp"

namespace verbsmith::soft {
namespace {

constexpr unsigned packets_of_a_stream = 16;
constexpr unsigned responses_between_refills = 4;
constexpr unsigned pauses_for_a_store = 48;
constexpr Time accept_retry = 100 * millisecond;

}  // namespace

inline void ShmFabric::expect_reply_to(const Link& link) noexcept {
  if (const ShmPath* route = routes_[link.peer_slot()])
    reply_slot_.store(route->link().next_slot(), std::memory_order_relaxed);
}

[[gnu::flatten]] unsigned ShmFabric::progress(unsigned budget) noexcept {
  Scheduler& scheduler = engine_.scheduler();
  unsigned work = 0;
  // By index: replying to a packet may add a link.
  for (std::size_t index = 0; index < links_.size(); ++index) {  // NOLINT(modernize-loop-convert)
    ShmPath& path = *links_[index];
    Link& link = path.link();
    if (link.send_delayed_ack(false)) {
      link.flush();
      expect_reply_to(link);
    }
    const unsigned packets = link.read(budget, [&](const Packet& packet) {
      const PacketType type = packet.header.type;
      if (type > PacketType::write && type != PacketType::acknowledge) [[unlikely]] {
        return deliver_other(link, packet);
      }
      engine_.receive(packet);
    });
    if (packets != 0) {
      expect_reply_to(link);
      read_since_transmit_ = packets + (scheduler.take_transmitted() ? 0 : read_since_transmit_);
      caught_up_with_stream_ =
          read_since_transmit_ >= packets_of_a_stream && packets < budget && !link.peer_waits();
    }
    const unsigned done = packets + link.resume_senders();
    if (done != 0) path.flush_soon();
    work += done;
  }
  scheduler.settle();
  return work;
}

// Any packet but a send, a write or an ACK.
void ShmFabric::deliver_other(Link& link, const Packet& packet) noexcept {
  const PacketType type = packet.header.type;
  if (Directory::handles(type))
    return static_cast<void>(errno_result([&] { directory_.receive(link, packet); }));
  if (request_info(type).has_response()) has_request_for_data_ = true;
  engine_.receive(packet);
  // Only so many reads may be in flight. If the next ones waited until all responses had been taken, the two
  // sides would work by turns.
  if (type == PacketType::read_response && ++responses_read_ % responses_between_refills == 0)
    engine_.scheduler().settle();
}

void ShmFabric::take_delayed_acks(bool is_patient) noexcept {
  for (std::size_t index = 0; index < links_.size(); ++index) {  // NOLINT(modernize-loop-convert): as above
    Link& link = links_[index]->link();
    if (is_patient && link.awaits_reply()) continue;
    if (const auto ack = link.take_delayed_ack()) {
      progress(Link::whole_ring);
      engine_.receive({ack.header(), {}});
      engine_.scheduler().settle();
    }
  }
}

void ShmFabric::catch_up(Caller caller) noexcept {
  progress(Link::whole_ring);
  take_delayed_acks(false);
  for (const auto& path : links_) {
    if (caller == Caller::poller && path->link().delays_awaited_ack()) continue;
    if (path->link().send_delayed_ack(true)) path->flush();
  }
  engine_.shared_qps().drop_unheld();
}

void ShmFabric::update_subscriptions() noexcept {
  if (follows_subscriptions_) catch_up();
}

void ShmFabric::revoke_single_copies(std::uint32_t key) noexcept {
  for (const auto& path : links_) path->link().revoke_single_copies(0, key);
}

void ShmFabric::mark_polling(bool polling) noexcept {
  is_marked_polling_ = polling;
  for (const auto& path : links_) path->link().set_polling(polling);
}

void ShmFabric::begin_polling() noexcept {
  mark_polling(true);
  // The ticks notice when the polling stops.
  engine_.scheduler().keep_ticking();
}

void ShmFabric::prepare_to_sleep() noexcept {
  const bool was_polling = is_marked_polling_;
  mark_polling(false);
  // Pairs with the writer's fence in Link::flush or Link::alert_peer. What comes after the catching up rings
  // the doorbell.
  std::atomic_thread_fence(std::memory_order_seq_cst);
  // A peer that saw us polling may have used no fence, so its last packet may still be on its way from its
  // core. Should that take longer still, the ticks that follow any polling find it.
  if (was_polling && keeps_stores_in_order) spin_pause(pauses_for_a_store);
  catch_up();
}

void ShmFabric::check_peers() noexcept {
  take_delayed_acks(true);
  for (const auto& path : links_) path->link().check_peer();
}

void ShmFabric::check_peers_before_sleep() noexcept {
  for (const auto& path : links_) path->link().check_peer_before_sleep();
}

std::optional<Time> ShmFabric::on_tick(Time now) noexcept {
  std::optional<Time> next;
  if (accept_failed_ && errno_result([&] { accept_links(); }) != 0) next = now + accept_retry;
  for (const auto& path : links_) next = earliest(next, path->link().on_tick(now));
  return next;
}

}  // namespace verbsmith::soft
