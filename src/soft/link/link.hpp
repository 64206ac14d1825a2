// The connection between two nodes: a ring each way, and a socket that is their bell and tells of a death.
#pragma once

#include <deque>
#include <memory>
#include <utility>
#include <vector>

#include "soft/link/endpoint.hpp"
#include "soft/link/fabric_socket.hpp"
#include "soft/link/ring.hpp"

namespace verbsmith::soft {

class Link {
 public:
  struct Unmap {
    void operator()(RingMemory* rings) const noexcept;
  };
  using Rings = std::unique_ptr<RingMemory, Unmap>;

  /// Offers new rings over a connected socket. They can be written at once. Null if the peer has gone.
  static std::unique_ptr<Link> offer(Descriptor socket, std::uint32_t own_slot, std::uint32_t peer_slot);

  /// Takes up the offer that waits on an accepted socket. Null if it is not a good one.
  static std::unique_ptr<Link> take_up(Descriptor socket, std::uint32_t own_slot);

  Link(Descriptor socket, Rings rings, bool offered, std::uint32_t own_slot, std::uint32_t peer_slot);

  [[nodiscard]] int descriptor() const noexcept { return socket_.number(); }
  /// False if the application has closed it.
  [[nodiscard]] bool has_socket() const noexcept { return socket_.get() >= 0; }
  /// Replaces the shared rings with private, empty ones. Safe in a signal handler.
  void cut_off() noexcept;
  [[nodiscard]] std::uint32_t peer_slot() const noexcept { return peer_slot_; }
  [[nodiscard]] pid_t peer_process() const noexcept { return peer_process_; }

  [[nodiscard]] bool has_room(std::uint32_t length) noexcept {
    return !congested_ && writer_.has_room(length);
  }

  /// True if `sender` may write a packet now. If not, it is queued and its `transmit` is called later.
  [[nodiscard]] bool admit(Endpoint& sender, std::uint32_t length) noexcept {
    return has_room(length) || admit_slowly(sender, length);
  }

  /// True once a ring's worth of fragments has been written since the last `read`. A reader that keeps up
  /// would otherwise let one call copy without end.
  [[nodiscard]] bool has_had_enough() const noexcept {
    return fragments_in_a_row_ >= RingMemory::fragment_count;
  }
  /// Queues a sender although there is room. Only for a node that is sure to call `relieve`.
  void put_off(Endpoint& sender) noexcept;

  [[nodiscard]] std::byte* payload(std::uint32_t length) noexcept { return writer_.payload(length); }

  void commit(const Header& header) noexcept {
    if (held_back_ && held_back_.destination == header.destination) {
      writer_.commit(header, std::exchange(held_back_, {}).word);
      writer_.show_held_back({});
    } else {
      writer_.commit(header);
    }
    wrote_ = true;
    // Let the peer copy this fragment out while we copy the next one in.
    if (header.room() == max_fragment) {
      ++fragments_in_a_row_;
      flush();
    }
  }

  [[nodiscard]] bool may_lend() const noexcept { return writer_.may_lend(); }
  /// True for a while after the peer has left a full ring unread: it may be waiting for our CPU.
  [[nodiscard]] bool prefers_loans() const noexcept { return loans_preferred_ != 0; }

  /// Commits a packet whose payload stays at `address`, in the region `key`.
  void lend(const Header& header, const std::byte* address, std::uint32_t key) noexcept;

  /// Takes back the unread loans of a QP, or of a region. Zero stands for neither.
  void withdraw_loans(std::uint32_t qp_number, std::uint32_t key) noexcept;

  /// Sends a plain acknowledgement. While the peer polls, it is held back to ride with a reply: until the
  /// next `send_held_back`, if it is `wanted`.
  void acknowledge(const Header& answer, bool wanted) noexcept;

  /// True if there was one to send.
  bool send_held_back(bool even_unwanted) noexcept {
    if (!held_back_ || !(held_back_wanted_ || even_unwanted)) return false;
    const Header header = std::exchange(held_back_, {}).header();
    // Sent after the peer has taken it, it could meet a QP that was reset and uses the same PSNs again.
    if (!writer_.retract_held_back()) return false;
    post(header);
    return true;
  }

  /// What the peer is holding back. It comes after all that the ring holds now.
  Acknowledgement take_held_back() noexcept { return reader_.take_held_back(); }

  /// Sends a packet that cannot wait with its sender; if the ring is full, it waits here.
  void post(Header header, Bytes payload = {}) noexcept;

  [[nodiscard]] bool has_backlog() const noexcept { return !backlog_.empty(); }

  /// What a loan counts as in a budget of packets.
  static constexpr unsigned loan_weight = 32;
  /// A budget for all that a ring can hold.
  static constexpr unsigned whole_ring = RingMemory::slot_count + RingMemory::fragment_count * loan_weight;

  /// Hands arrived packets to `handle` until `budget` is spent, and returns what it spent.
  template <typename Handle>
  unsigned read(unsigned budget, Handle&& handle) noexcept {
    unsigned spent = 0;
    fragments_in_a_row_ = 0;
    for (; spent < budget && reader_.has_packet(); ++spent) {
      const Header header = reader_.header();
      const bool lent = (header.flags & Header::lent) != 0;
      if (header.length > max_fragment || lent) [[unlikely]] {
        if (!is_sound_loan(header)) {
          hang_up();
          break;
        }
      }
      if (spent != 0) reader_.prefetch(4);
      if (header.room() == max_fragment) reader_.begin_long_copy();
      if (const Acknowledgement rider{header.destination, reader_.acknowledged()})
        handle(Packet{rider.header(), {}});
      if (lent) [[unlikely]] {
        Loan loan(peer_process_, *reinterpret_cast<const LoanNote*>(reader_.payload(max_fragment).data()));
        handle(Packet{header, loan.bytes(header.length), &loan});
        if (loan.state() == Loan::State::unreadable) reader_.refuse_loans();
        spent += loan_weight - 1;
      } else {
        handle(Packet{header, reader_.payload(header.length)});
      }
      reader_.advance(header.room());

      peer_waits_ = header.operation > Operation::write || (header.flags & Header::wants_answer) != 0 ||
                    header.room() == max_fragment;
      read_ = true;
      looks_starved_ = 0;
      if (header.room() == max_fragment) flush();
    }
    return spent;
  }

  /// False if the latest packet was a small message that its sender does not wait for.
  [[nodiscard]] bool peer_waits() const noexcept { return peer_waits_; }

  /// Lets queued senders use the room that the peer has made. Returns how many packets they wrote.
  unsigned relieve() noexcept { return congested_ ? serve_queue() : 0; }

  /// Tells the peer of what was written and read, ringing its bell if it is not looking.
  void flush() noexcept {
    if (read_) reader_.release();
    // On x86 a fence would wait for the slot's cache line, and a peer that stops polling allows for its
    // absence: see Node::rest. Elsewhere nothing bounds how long a store stays unseen.
    if constexpr (keeps_stores_in_order) {
      std::atomic_signal_fence(std::memory_order_seq_cst);
    } else {
      std::atomic_thread_fence(std::memory_order_seq_cst);
    }
    if (!writer_.is_polled()) alert_peer();
    wrote_ = read_ = false;
  }

  [[nodiscard]] bool is_polled() const noexcept { return writer_.is_polled(); }
  void set_attended(bool attended) noexcept { reader_.set_attended(attended); }

  /// Notes a packet that the peer's application has no reason to poll for.
  void expect_no_poll() noexcept { one_sided_ = true; }

  /// Call it at intervals while polling finds nothing. It deals with a peer that claims to be polling, but
  /// has stopped.
  void nudge() noexcept;
  /// The same before a sleep, after which nobody looks again.
  void nudge_once() noexcept;

  /// Reads the bell. False if the peer has gone, or speaks another version.
  [[nodiscard]] bool hear_bell() noexcept;

  [[nodiscard]] std::uint32_t position() const noexcept { return writer_.written(); }
  [[nodiscard]] bool has_unread(std::uint32_t up_to_position) const noexcept;
  [[nodiscard]] bool peer_is_congested() const noexcept { return reader_.writer_waiting(); }

  /// True once the peer has left a full ring unread for so long that unreliable traffic should be
  /// dropped, as a switch would drop it.
  [[nodiscard]] bool stalled() const noexcept { return stalled_ && writer_.read() == read_at_tick_; }

  /// Watches for a stall; see Timer::on_tick.
  std::optional<Time> on_tick(Time now) noexcept;

  List<Endpoint> queued_senders;
  ListHook<Link> flush_hook{this};

 private:
  struct Posted {
    Header header;
    std::vector<std::byte> payload;
  };

  struct Lent {
    LoanNote* note = nullptr;
    std::uint32_t position = 0;
    std::uint32_t qp_number = 0;
    std::uint32_t key = 0;
  };

  static bool is_sound_loan(const Header& header) noexcept;

  bool admit_slowly(Endpoint& sender, std::uint32_t length) noexcept;
  bool congest(std::uint32_t length) noexcept;
  unsigned serve_queue() noexcept;
  void write(const Header& header, Bytes payload) noexcept;
  void queue(Endpoint& sender) noexcept;
  void nudge_target() noexcept;
  void alert_peer() noexcept;
  void ring_bell() noexcept;
  void hang_up() noexcept;

  Descriptor socket_;
  Rings rings_;
  RingWriter writer_;
  RingReader reader_;
  std::uint32_t own_slot_;
  std::uint32_t peer_slot_;
  Acknowledgement held_back_{};
  bool held_back_wanted_ = false;
  std::deque<Posted> backlog_;
  unsigned fragments_in_a_row_ = 0;
  bool congested_ = false;
  bool serving_ = false;
  bool wrote_ = false;
  bool read_ = false;
  bool peer_waits_ = false;

  bool one_sided_ = false;
  bool stalled_ = false;
  std::uint32_t read_at_nudge_ = 0;
  // In calls of `nudge`.
  unsigned looks_unread_ = 0;   ///< since the peer last moved on towards a one-sided packet
  unsigned looks_full_ = 0;     ///< since it last made room
  unsigned looks_starved_ = 0;  ///< since it last wrote, though it has more
  std::uint32_t read_at_tick_ = 0;
  std::optional<Time> stall_deadline_;

  pid_t peer_process_ = 0;  ///< 0 if it is in a namespace that we cannot see
  std::uint64_t secret_ = 0;
  std::uint32_t loans_made_ = 0;
  unsigned loans_preferred_ = 0;
  std::array<Lent, RingMemory::fragment_count> loans_{};  ///< the latest, among them all unread ones
};

}  // namespace verbsmith::soft
