// A link's traffic: single-copy transfers, delayed ACKs, taking turns at a full ring, and when to ring the
// doorbell.
#include "soft/fabric/shm/link.hpp"

#include <algorithm>

#include "soft/race_detector.hpp"

namespace verbsmith::soft {
namespace {

constexpr Time stall_time = 2 * second;
// Only a peer that sends without ever reading gets here; what is dropped, its retries ask for again.
constexpr std::size_t max_backlog = 1 << 16;

}  // namespace

// Only the reliable services can ask for a packet again, and only these operations have bulk data.
bool Link::is_valid_single_copy(const Header& header) noexcept {
  return header.has(Header::single_copy) && header.length >= min_single_copy &&
         header.length <= max_single_copy && is_reliable(header.service) &&
         (header.type == PacketType::send || header.type == PacketType::write ||
          header.type == PacketType::read_response);
}

void Link::commit_single_copy(const Header& header, const std::byte* address, std::uint32_t key) noexcept {
  auto* note = new (writer_.payload(max_fragment)) SingleCopyNote{
      reinterpret_cast<std::uintptr_t>(address), reinterpret_cast<std::uintptr_t>(&secret_), secret_, 0};
  // It is filed under the QP whose request it serves: for a response, the peer's.
  const std::uint32_t requester = is_request(header.type) ? header.source : header.destination;
  single_copies_[single_copies_sent_++ % single_copies_.size()] = {note, writer_.written() + 1, requester,
                                                                   key};
  if (single_copies_preferred_ != 0) --single_copies_preferred_;
  commit(header);
}

void Link::revoke_single_copies(std::uint32_t qp_number, std::uint32_t key) noexcept {
  if (single_copies_sent_ == 0) return;
  for (UnreadCopy& copy : single_copies_) {
    if (copy.note == nullptr) continue;
    if (!has_unread(copy.position)) {
      copy = {};
    } else if (copy.qp_number == qp_number || copy.key == key) {
      copy.note->revoked = 1;
      // The peer must see this before it can see what the application writes there next.
      std::atomic_thread_fence(std::memory_order_seq_cst);
    }
  }
}

void Link::store_long(std::byte* place, Bytes payload) noexcept {
  const race_detector::Dma dma;
  const Time start = stores_.is_timed() ? read_clock() : 0;
  if (payload.data() == place) {
    // The caller has put it there.
  } else if (stores_.is_non_temporal()) {
    support::copy_non_temporally(place, payload.data(), payload.size());
  } else {
    support::copy_long(place, payload.data(), payload.size());
  }
  // The first lap would time the page faults.
  if (writer_.has_all_pages()) stores_.count(payload.size(), stores_.is_timed() ? read_clock() - start : 0);
}

// A fragment is timed from the end of the one before it in its message, since the writer may be the slower.
void Link::time_copy(const Header& header) noexcept {
  const bool single_copy = header.has(Header::single_copy);
  const bool favoured = costs_.favours_single_copy();
  if (timed_since_ != 0 && (single_copy || header.offset != 0))
    costs_.add(single_copy, header.length, read_clock() - timed_since_);
  timed_since_ = !single_copy && costs_.samples_next_fragment() ? read_clock() : 0;
  // The writer reads that cache line after every post, so it is left shared unless it changes.
  if (costs_.favours_single_copy() != favoured) reader_.favour_single_copy(!favoured);
}

bool Link::post_delayed_ack() noexcept {
  const Header header = std::exchange(delayed_ack_, {}).header();
  // Sent after the peer has taken it, it could meet a QP that was reset and uses the same PSNs again.
  if (!writer_.retract_delayed_ack()) return false;
  post(header);
  return true;
}

bool Link::admit_slowly(Sender& sender, std::uint32_t length) noexcept {
  // Senders take turns, so that one QP's stream cannot keep the others out of the ring.
  const bool has_turn = backlog_.empty() && (serving_ || queued_senders.empty());
  if (has_turn && (writer_.has_room(length) || congest(length))) return true;
  queue(sender);
  return false;
}

void Link::defer(Sender& sender) noexcept {
  congested_ = true;
  writer_.set_waiting(true);
  queue(sender);
}

void Link::queue(Sender& sender) noexcept {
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
  List<Sender> turn;
  queued_senders.move_to(turn);
  while (!turn.empty() && backlog_.empty() && !has_spent_budget() &&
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
  // Pairs with the fence of a peer that goes to sleep or queues: one of us sees what the other wrote.
  std::atomic_thread_fence(std::memory_order_seq_cst);
  if (!is_peer_awake() && send_delayed_ack(false)) std::atomic_thread_fence(std::memory_order_seq_cst);
  if ((wrote_ || (read_ && reader_.writer_waiting())) && writer_.claim_doorbell()) ring_doorbell();
}

void Link::check_peer() noexcept {
  // The checks are about 2 us apart.
  constexpr unsigned checks_until_starved = 16;
  constexpr unsigned checks_until_stuck = 256;
  constexpr unsigned single_copies_when_stuck = 256;
  if (reader_.writer_waiting() && ++checks_starved_ == checks_until_starved) ring_doorbell();
  if (!one_sided_ && !congested_) return;
  const auto read = writer_.read();
  if (std::exchange(read_at_check_, read) != read) checks_unread_ = checks_full_ = 0;
  if (congested_ && ++checks_full_ == checks_until_stuck) single_copies_preferred_ = single_copies_when_stuck;
  if (one_sided_) wake_passive_target();
}

void Link::check_peer_before_sleep() noexcept {
  if (std::exchange(one_sided_, false) && writer_.is_polled() && writer_.read() != writer_.written())
    ring_doorbell();
}

// Rings if a one-sided packet has lain unread since the previous check, and a few times more, much later.
void Link::wake_passive_target() noexcept {
  constexpr unsigned checks_between_rings = 32;
  constexpr unsigned most_rings = 4;
  if (writer_.reader_is_copying()) checks_unread_ = 0;
  const bool is_unread = read_at_check_ != writer_.written();
  if (is_unread && patience_.holds_doorbell(read_clock())) return;
  if (!is_unread || checks_unread_ == most_rings * checks_between_rings) {
    one_sided_ = false;
    checks_unread_ = 0;
  } else if (checks_unread_++ % checks_between_rings == 1) {
    patience_.note_doorbell(read_clock());
    ring_doorbell();
  }
}

bool Link::has_unread(std::uint32_t up_to_position) const noexcept {
  return writer_.written() - up_to_position < writer_.written() - writer_.read();
}

std::optional<Time> Link::on_tick(Time now) noexcept {
  // Forgetting the payloads that were read keeps their positions from coming round again.
  revoke_single_copies(0, 0);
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
