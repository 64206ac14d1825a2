// How a node takes packets in, runs its timers, and decides whether peers must ring.
#include <bit>

#include "soft/link/helper.hpp"
#include "soft/link/node.hpp"

namespace verbsmith::soft {
namespace {

// An application that polls a few times and then sleeps must not count as attending.
constexpr unsigned polls_to_attend = 16;
// With a CQ armed it may sleep with no further call, so it must first poll for as long as that would cost: a
// tick.
constexpr unsigned polls_to_attend_while_armed = 1 << 15;
constexpr unsigned polls_between_nudges = 128;
constexpr unsigned idle_polls_to_check = 1024;
constexpr unsigned packets_of_a_stream = 16;
constexpr unsigned pauses_behind_a_stream = 96;
constexpr unsigned pauses_for_a_store = 48;

}  // namespace

unsigned Node::progress(unsigned budget) noexcept {
  unsigned work = 0;
  // By index: answering a packet may add a link.
  for (std::size_t index = 0; index < links_.size(); ++index) {  // NOLINT(modernize-loop-convert)
    Link& link = *links_[index];
    if (link.send_held_back(false)) link.flush();
    const unsigned packets = link.read(budget, [&](const Packet& packet) {
      if (is_for_directory(packet.header.operation)) [[unlikely]] {
        errno_result([&] { directory_.receive(link, packet); });
      } else {
        if (asks_for_data(packet.header.operation)) was_asked_for_data_ = true;
        deliver(packet);
      }
    });
    if (packets != 0) {
      read_since_transmit_ += packets;
      caught_up_with_stream_ =
          read_since_transmit_ >= packets_of_a_stream && packets < budget && !link.peer_waits();
    }
    const unsigned done = packets + link.relieve();
    if (done != 0) queue_flush(link);
    work += done;
  }
  settle();
  return work;
}

void Node::take_held_back() noexcept {
  for (std::size_t index = 0; index < links_.size(); ++index) {  // NOLINT(modernize-loop-convert): as above
    if (const auto acknowledgement = links_[index]->take_held_back()) {
      progress(Link::whole_ring);
      deliver({acknowledgement.header(), {}});
      settle();
    }
  }
}

void Node::catch_up() noexcept {
  progress(Link::whole_ring);
  take_held_back();
  for (const auto& link : links_) {
    if (link->send_held_back(true)) link->flush();
  }
}

void Node::run_queued() noexcept {
  for (;;) {
    if (Endpoint* responder = to_answer_.pop_front()) {
      responder->answer();
    } else if (Endpoint* sender = to_transmit_.pop_front()) {
      sender->transmit();
    } else {
      break;
    }
  }
  while (Link* link = to_flush_.pop_front()) link->flush();
}

bool Node::is_polling_steadily() noexcept {
  if (armed_queues_ != 0 && polls_while_armed_ < polls_to_attend_while_armed) {
    ++polls_while_armed_;
    return false;
  }
  return polls_ >= polls_to_attend;
}

void Node::poll_links(bool has_completions) noexcept {
  if (!attended_ && !links_.empty() && is_polling_steadily()) {
    set_attended(true);
    keep_ticking();
  }
  if (attended_) polled_.store(true, std::memory_order_relaxed);
  if (timers_due_.load(std::memory_order_relaxed)) [[unlikely]] {
    run_timers(read_clock());
  }
  const bool looks = !has_completions || polls_ % packets_a_poll == 0;
  // A reader that watches the very slot being written makes each message wait for a cache line. After a
  // pause the writer is ahead again, and both run at full speed.
  if (looks && std::exchange(caught_up_with_stream_, false) && attended_) spin_pause(pauses_behind_a_stream);
  if ((looks && progress(packets_a_poll) != 0) || has_completions) {
    idle_polls_ = 0;
  } else if (++idle_polls_ % polls_between_nudges == 0 || should_yield()) {
    take_held_back();
    for (const auto& link : links_) link->nudge();
    if (idle_polls_ >= idle_polls_to_check && std::has_single_bit(idle_polls_)) rejoin_if_cut_off();
  }
}

// On a NIC, connections outlive `closefrom`, since the queues stay mapped.
void Node::rejoin_if_cut_off() noexcept {
  if (!helper_ || helper_->has_descriptors()) return;
  const Uninterrupted uninterrupted;
  errno_result([&] { join(); });
  settle();
}

void Node::set_attended(bool attended) noexcept {
  attended_ = shown_attended_ = attended;
  for (const auto& link : links_) link->set_attended(attended);
}

void Node::rest() noexcept {
  polls_ = idle_polls_ = 0;
  const bool was_attended = shown_attended_;
  set_attended(false);
  // Pairs with the fence in Link::flush. What comes after the catching up rings the bell.
  std::atomic_thread_fence(std::memory_order_seq_cst);
  // A peer that saw us polling may have used no fence, so its last packet may still be on its way from its
  // core. Should that take longer still, the ticks that follow any polling find it.
  if (was_attended && keeps_stores_in_order) spin_pause(pauses_for_a_store);
  catch_up();
}

void Node::rest_and_wait() noexcept {
  rest();
  for (const auto& link : links_) link->nudge_once();
}

std::optional<Time> Node::run_timers(Time now) noexcept {
  timers_due_.store(false, std::memory_order_relaxed);
  std::optional<Time> next;
  const auto note = [&](std::optional<Time> deadline) {
    if (deadline && (!next || *deadline < *next)) next = deadline;
  };
  for (const auto& link : links_) note(link->on_tick(now));
  // An answer that has arrived must stop its timer first.
  catch_up();

  note(timers_.run(now));
  settle();
  return next;
}

void Node::start_ticking() noexcept {
  if (!helper_) return;
  ticking_ = true;
  helper_->start_ticking();
}

}  // namespace verbsmith::soft
