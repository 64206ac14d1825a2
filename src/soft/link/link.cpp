#include "soft/link/link.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "soft/refusal.hpp"

namespace verbsmith::soft {
namespace {

constexpr std::size_t rings_size = 2 * sizeof(RingMemory);
constexpr Time stall_time = 2 * second;
// Only a peer that sends without ever reading gets here; what is dropped, its retries ask for again.
constexpr std::size_t max_backlog = 1 << 16;

/// Every message on the socket: the offer, which carries the rings' descriptor, and each ring of the bell.
struct Greeting {
  std::uint32_t version = wire_version;
  std::uint32_t slot = 0;
};

struct Offer {
  Offer() = default;
  Offer(const Offer&) = delete;
  Offer& operator=(const Offer&) = delete;

  Greeting greeting;
  iovec data{&greeting, sizeof greeting};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr message{.msg_iov = &data,
                 .msg_iovlen = 1,
                 .msg_control = control.data(),
                 .msg_controllen = CMSG_LEN(sizeof(int))};
};

Link::Rings map_rings(const FabricFd& memory) {
  void* address = ::mmap(nullptr, rings_size, PROT_READ | PROT_WRITE, MAP_SHARED, memory.get(), 0);
  if (address == MAP_FAILED) refuse_errno("map a link's rings");
  return Link::Rings(static_cast<RingMemory*>(address));
}

// A peer that could shrink the memory could kill this process with SIGBUS.
bool is_safe_to_map(const FabricFd& memory) {
  struct stat status{};
  const int seals = ::fcntl(memory.get(), F_GET_SEALS);
  return seals >= 0 && (seals & F_SEAL_SHRINK) != 0 && ::fstat(memory.get(), &status) == 0 &&
         static_cast<std::size_t>(status.st_size) == rings_size;
}

}  // namespace

void Link::Unmap::operator()(RingMemory* rings) const noexcept { ::munmap(rings, rings_size); }

std::unique_ptr<Link> Link::offer(FabricFd socket, std::uint32_t own_slot, std::uint32_t peer_slot) {
  const auto memory = FabricFd::adopt(
      [](int flags) { return ::memfd_create("verbsmith-link", static_cast<unsigned>(flags)); },
      MFD_CLOEXEC | MFD_ALLOW_SEALING);
  if (!memory || ::ftruncate(memory.get(), rings_size) != 0 ||
      ::fcntl(memory.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
    refuse_errno("make a link's rings");
  }
  auto rings = map_rings(memory);

  Offer offer;
  offer.greeting.slot = own_slot;
  const cmsghdr rights{.cmsg_len = CMSG_LEN(sizeof(int)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
  const int fd = memory.get();
  std::memcpy(offer.control.data(), &rights, sizeof rights);
  std::memcpy(offer.control.data() + CMSG_LEN(0), &fd, sizeof fd);
  if (::sendmsg(socket.get(), &offer.message, MSG_NOSIGNAL) < 0) {
    if (errno == EPIPE || errno == ECONNRESET) return nullptr;
    refuse_errno("offer a link to another process");
  }
  return std::make_unique<Link>(std::move(socket), std::move(rings), true, own_slot, peer_slot);
}

std::unique_ptr<Link> Link::take_up(FabricFd socket, std::uint32_t own_slot) {
  Offer offer;
  const auto size = ::recvmsg(socket.get(), &offer.message, MSG_CMSG_CLOEXEC);
  const cmsghdr* rights = size < 0 ? nullptr : CMSG_FIRSTHDR(&offer.message);
  if (rights == nullptr || rights->cmsg_type != SCM_RIGHTS || rights->cmsg_len != CMSG_LEN(sizeof(int))) {
    return nullptr;
  }
  int fd = -1;
  std::memcpy(&fd, offer.control.data() + CMSG_LEN(0), sizeof fd);
  const auto memory = FabricFd::adopt([](int received) { return received; }, fd);
  const auto [version, peer_slot] = offer.greeting;
  if (size != sizeof(Greeting) || version != wire_version || peer_slot >= node_slots ||
      peer_slot == own_slot || !is_safe_to_map(memory)) {
    return nullptr;
  }
  return std::make_unique<Link>(std::move(socket), map_rings(memory), false, own_slot, peer_slot);
}

Link::Link(FabricFd socket, Rings rings, bool offered, std::uint32_t own_slot, std::uint32_t peer_slot)
    : socket_(std::move(socket)),
      rings_(std::move(rings)),
      writer_(rings_.get()[offered ? 0 : 1]),
      reader_(rings_.get()[offered ? 1 : 0]),
      own_slot_(own_slot),
      peer_slot_(peer_slot),
      secret_(static_cast<std::uint64_t>(read_clock()) * 0x9e3779b97f4a7c15 + own_slot) {
  ucred peer{};
  socklen_t size = sizeof peer;
  if (::getsockopt(socket_.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0) peer_process_ = peer.pid;
  if (peer_process_ == 0) reader_.refuse_loans();
}

// Only the reliable services can ask for a packet again, and only these operations have bulk data.
bool Link::is_sound_loan(const Header& header) noexcept {
  return (header.flags & Header::lent) != 0 && header.length >= min_loan && header.length <= max_loan &&
         (header.service == Service::reliable || header.service == Service::extended_reliable) &&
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

// The raw system call, because send() is a point of cancellation. If the socket is full, the bell is
// ringing already.
void Link::ring_bell() noexcept {
  const Greeting greeting{.slot = own_slot_};
  ::syscall(SYS_sendto, socket_.get(), &greeting, sizeof greeting, MSG_NOSIGNAL | MSG_DONTWAIT, nullptr, 0);
}

bool Link::hear_bell() noexcept {
  for (Greeting greeting;;) {
    const auto size = ::recv(socket_.get(), &greeting, sizeof greeting, MSG_DONTWAIT);
    if (size < 0) return errno == EAGAIN;
    if (size != sizeof greeting || greeting.version != wire_version || greeting.slot != peer_slot_)
      return false;
  }
}

// Both helpers then see the end of the socket, and drop the link.
void Link::hang_up() noexcept { ::shutdown(socket_.get(), SHUT_RDWR); }

}  // namespace verbsmith::soft
