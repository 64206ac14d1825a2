// A link's traffic: loans, acknowledgements, turns at a full ring, and when to ring the bell.
#include "soft/link/link.hpp"

#include <algorithm>

namespace verbsmith::soft {
namespace {

constexpr Time stall_time = 2 * second;
// Only a peer that sends without ever reading gets here; what is dropped, its retries ask for again.
constexpr std::size_t max_backlog = 1 << 16;

}  // namespace

// Only the reliable services can ask for a packet again, and only these operations have bulk data.
bool Link::is_sound_loan(const Header& header) noexcept {
  return (header.flags & Header::lent) != 0 && header.length >= min_loan && header.length <= max_loan &&
         is_reliable(header.service) &&
         (header.operation == Operation::send || header.operation == Operation::write ||
          header.operation == Operation::read_response);
}

void Link::lend(const Header& header, const std::byte* address, std::uint32_t key) noexcept {
  auto* note = new (writer_.payload(max_fragment)) LoanNote{
      reinterpret_cast<std::uintptr_t>(address), reinterpret_cast<std::uintptr_t>(&secret_), secret_, 0};
  // A loan goes by the QP whose request it serves: for a response, the peer's.
  const std::uint32_t requester = is_request(header.operation) ? header.source : header.destination;
  loans_[loans_made_++ % loans_.size()] = {note, writer_.written() + 1, requester, key};
  if (loans_preferred_ != 0) --loans_preferred_;
  commit(header);
}

void Link::withdraw_loans(std::uint32_t qp_number, std::uint32_t key) noexcept {
  if (loans_made_ == 0) return;
  for (Lent& loan : loans_) {
    if (loan.note == nullptr) continue;
    if (!has_unread(loan.position)) {
      loan = {};
    } else if (loan.qp_number == qp_number || loan.key == key) {
      loan.note->withdrawn = 1;
      // The peer must see this before it can see what the application writes there next.
      std::atomic_thread_fence(std::memory_order_seq_cst);
    }
  }
}

void Link::acknowledge(const Header& answer, bool wanted) noexcept {
  if (held_back_.destination != answer.destination) send_held_back(true);
  held_back_wanted_ = wanted || (held_back_ && held_back_wanted_);
  held_back_ = Acknowledgement::of(answer);
  writer_.show_held_back(held_back_);
}

bool Link::admit_slowly(Endpoint& sender, std::uint32_t length) noexcept {
  // Senders take turns, so that one QP's stream cannot keep the others out of the ring.
  const bool has_turn = backlog_.empty() && (serving_ || queued_senders.empty());
  if (has_turn && (writer_.has_room(length) || congest(length))) return true;
  queue(sender);
  return false;
}

void Link::put_off(Endpoint& sender) noexcept {
  congested_ = true;
  writer_.set_waiting(true);
  queue(sender);
}

void Link::queue(Endpoint& sender) noexcept {
  sender.transmit_hook.unlink();
  queued_senders.push_back(sender.transmit_hook);
}

// Asks the peer to ring when it makes room. True if it made room too early to see the request.
bool Link::congest(std::uint32_t length) noexcept {
  congested_ = true;
  writer_.set_waiting(true);
  std::atomic_thread_fence(std::memory_order_seq_cst);
  return writer_.has_room(length);
}

void Link::write(const Header& header, Bytes payload) noexcept {
  std::ranges::copy(payload, writer_.payload(header.length));
  commit(header);
}

void Link::post(Header header, Bytes payload) noexcept {
  header.length = static_cast<std::uint32_t>(payload.size());
  if (backlog_.empty() && (writer_.has_room(header.length) || congest(header.length))) {
    write(header, payload);
    return;
  }
  try {
    if (backlog_.size() < max_backlog) backlog_.push_back({header, {payload.begin(), payload.end()}});
  } catch (const std::bad_alloc&) {
    hang_up();
  }
}

unsigned Link::serve_queue() noexcept {
  const auto before = writer_.written();
  for (; !backlog_.empty() && writer_.has_room(backlog_.front().header.length); backlog_.pop_front()) {
    write(backlog_.front().header, backlog_.front().payload);
  }
  serving_ = true;
  List<Endpoint> turn;
  queued_senders.move_to(turn);
  while (!turn.empty() && backlog_.empty() && !has_had_enough() &&
         (stalled() || writer_.has_room(max_fragment))) {
    turn.pop_front()->transmit();
  }
  serving_ = false;
  // Those who had no turn stay ahead of those who queued again.
  queued_senders.move_to(turn);
  turn.move_to(queued_senders);
  if (backlog_.empty() && queued_senders.empty()) {
    congested_ = false;
    writer_.set_waiting(false);
  }
  return writer_.written() - before;
}

void Link::alert_peer() noexcept {
  // Pairs with the fence of a peer that rests or queues: one of us sees what the other wrote.
  std::atomic_thread_fence(std::memory_order_seq_cst);
  if (!writer_.is_attended() && send_held_back(false)) std::atomic_thread_fence(std::memory_order_seq_cst);
  if ((wrote_ || (read_ && reader_.writer_waiting())) && writer_.claim_bell()) ring_bell();
}

void Link::nudge() noexcept {
  // A look takes about 2 us.
  constexpr unsigned looks_until_starved = 16;
  constexpr unsigned looks_until_stuck = 256;
  constexpr unsigned loans_when_stuck = 256;
  if (reader_.writer_waiting() && ++looks_starved_ == looks_until_starved) ring_bell();
  if (!one_sided_ && !congested_) return;
  const auto read = writer_.read();
  if (std::exchange(read_at_nudge_, read) != read) looks_unread_ = looks_full_ = 0;
  if (congested_ && ++looks_full_ == looks_until_stuck) loans_preferred_ = loans_when_stuck;
  if (one_sided_) nudge_target();
}

void Link::nudge_once() noexcept {
  if (std::exchange(one_sided_, false) && writer_.is_polled() && writer_.read() != writer_.written())
    ring_bell();
}

// Rings if a one-sided packet has lain unread since the previous look, and a few times more, much later.
void Link::nudge_target() noexcept {
  constexpr unsigned looks_between_rings = 32;
  constexpr unsigned most_rings = 4;
  if (writer_.reader_is_copying()) looks_unread_ = 0;
  if (read_at_nudge_ == writer_.written() || looks_unread_ == most_rings * looks_between_rings) {
    one_sided_ = false;
    looks_unread_ = 0;
  } else if (looks_unread_++ % looks_between_rings == 1) {
    ring_bell();
  }
}

bool Link::has_unread(std::uint32_t up_to_position) const noexcept {
  return writer_.written() - up_to_position < writer_.written() - writer_.read();
}

std::optional<Time> Link::on_tick(Time now) noexcept {
  // Forgetting the loans that were read keeps their positions from coming round again.
  withdraw_loans(0, 0);
  const auto read = writer_.read();
  if (std::exchange(read_at_tick_, read) != read) {
    stalled_ = false;
    stall_deadline_.reset();
  }
  if (!congested_ || stalled_) {
    stall_deadline_.reset();
  } else if (!stall_deadline_) {
    stall_deadline_ = now + stall_time;
  } else if (now >= *stall_deadline_) {
    stalled_ = true;
    stall_deadline_.reset();
  }
  return stall_deadline_;
}

}  // namespace verbsmith::soft
