// The connection between two processes: a ring each way, and a socket that serves as their doorbell and
// reports the peer's death.
#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "soft/engine/path.hpp"
#include "soft/fabric/shm/copy_choice.hpp"
#include "soft/fabric/shm/patience.hpp"
#include "soft/fabric/shm/ring.hpp"
#include "soft/fabric/shm/single_copy.hpp"
#include "soft/fabric/shm/store_choice.hpp"
#include "soft/os/clock.hpp"
#include "soft/os/cpu.hpp"
#include "soft/os/descriptor.hpp"
#include "soft/race_detector.hpp"
#include "soft/time.hpp"
#include "support/payload_copy.hpp"

namespace verbsmith::soft {

class Link {
 public:
  struct Unmap {
    void operator()(RingMemory* rings) const noexcept;
  };
  using Rings = std::unique_ptr<RingMemory, Unmap>;

  /// What a link is made of.
  struct Ends {
    Descriptor socket;
    Rings rings;
    bool offered;  ///< by this process, which then writes to the first ring
    std::uint32_t own_slot;
    std::uint32_t peer_slot;
  };

  /// Offers new rings over a connected socket. They can be written at once. Empty if the peer has gone.
  static std::optional<Ends> offer(Descriptor socket, std::uint32_t own_slot, std::uint32_t peer_slot);

  /// Takes up the offer that waits on an accepted socket. Empty if it is not a good one.
  static std::optional<Ends> take_up(Descriptor socket, std::uint32_t own_slot);

  explicit Link(Ends ends);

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
  [[nodiscard]] bool admit(Sender& sender, std::uint32_t length) noexcept {
    return has_room(length) || admit_slowly(sender, length);
  }

  /// True once a ring's worth of fragments has been written since the last `read`. A reader that keeps up
  /// would otherwise let one call copy without end.
  [[nodiscard]] bool has_spent_budget() const noexcept {
    return fragments_in_a_row_ >= RingMemory::fragment_count;
  }
  /// Queues a sender although there is room. Only for a caller that is sure to call `resume_senders`.
  void defer(Sender& sender) noexcept;

  [[nodiscard]] const void* next_slot() const noexcept { return writer_.next_slot(); }
  [[nodiscard]] std::byte* payload(std::uint32_t length) noexcept { return writer_.payload(length); }

  /// True if the next payload should be left to `store`, and not be put into `payload` by the caller.
  [[nodiscard]] bool stores_itself(std::uint32_t length) const noexcept {
    return length >= StoreChoice::shortest && (stores_.is_timed() || stores_.is_non_temporal());
  }
  /// Puts the next payload into the ring, unless it is there already.
  void store(Bytes payload) noexcept {
    std::byte* const place = writer_.payload(payload.size());
    if (payload.size() >= StoreChoice::shortest) return store_long(place, payload);
    const race_detector::Dma dma;
    if (payload.data() != place) support::copy_bytes(place, payload.data(), payload.size());
  }

  void commit(const Header& header) noexcept {
    const std::uint32_t ack = delayed_ack_.destination == header.destination ? delayed_ack_.word : 0;
    writer_.commit(header, ack);
    if (ack != 0) writer_.publish_delayed_ack(delayed_ack_ = {});
    wrote_ = true;
    // Let the peer copy this fragment out while we copy the next one in.
    if (ring_room(header) == max_fragment) {
      ++fragments_in_a_row_;
      trials_.count(header.length);
      flush();
    }
  }

  [[nodiscard]] bool allows_single_copy() const noexcept { return writer_.allows_single_copy(); }
  /// True for a while after the peer has left a full ring unread: it may be waiting for our CPU.
  [[nodiscard]] bool prefers_single_copy() const noexcept { return single_copies_preferred_ != 0; }

  /// How many of `size` bytes go by a single copy, if this side has time to copy them into the ring instead.
  [[nodiscard]] std::uint32_t chosen_single_copy_size(std::uint32_t size) const noexcept {
    if (writer_.reader_favours_single_copy() == trials_.is_on()) return 0;
    return trials_.is_on() ? std::min(size, CopyTrials::trial_size) : size;
  }

  /// Commits a packet whose payload stays at `address`, in the region `key`.
  void commit_single_copy(const Header& header, const std::byte* address, std::uint32_t key) noexcept;

  /// Takes back the unread single-copy payloads of a QP, or of a region. Zero stands for neither.
  void revoke_single_copies(std::uint32_t qp_number, std::uint32_t key) noexcept;

  /// Sends an ACK. While the peer polls, it is delayed so that a reply can piggyback it: only until the next
  /// `send_delayed_ack`, if it `is_awaited`.
  void acknowledge(const Header& ack, bool is_awaited) noexcept {
    if (delayed_ack_ && delayed_ack_.destination != ack.destination) send_delayed_ack(true);
    delayed_ack_is_awaited_ = is_awaited || (delayed_ack_ && delayed_ack_is_awaited_);
    const CompactAck compact = CompactAck::of(ack);
    delayed_ack_ = compact;
    writer_.publish_delayed_ack(compact);
  }

  [[nodiscard]] bool delays_awaited_ack() const noexcept { return delayed_ack_ && delayed_ack_is_awaited_; }

  /// True if there was one to send.
  bool send_delayed_ack(bool even_if_not_awaited) noexcept {
    return delayed_ack_ && (delayed_ack_is_awaited_ || even_if_not_awaited) && post_delayed_ack();
  }

  /// The ACK that the peer is delaying. It comes after all that the ring holds now.
  CompactAck take_delayed_ack() noexcept { return reader_.take_delayed_ack(); }

  /// Call it at each `check_peer`. True while that ACK is better left: see Patience.
  [[nodiscard]] bool awaits_reply() noexcept { return patience_.leaves_ack(reader_.has_delayed_ack()); }

  /// Sends a packet that cannot wait with its sender; if the ring is full, it waits here.
  void post(Header header, Bytes payload = {}) noexcept;

  /// True if it has nothing to read, and nothing waits to be written.
  [[nodiscard]] bool is_idle() const noexcept { return !reader_.has_packet() && !congested_; }
  [[nodiscard]] bool has_backlog() const noexcept { return !backlog_.empty(); }

  /// What a single-copy transfer counts as in a budget of packets.
  static constexpr unsigned single_copy_weight = 32;
  /// A budget for all that a ring can hold.
  static constexpr unsigned whole_ring =
      RingMemory::slot_count + RingMemory::fragment_count * single_copy_weight;

  /// Hands arrived packets to `handle` until `budget` is spent, and returns what it spent. It also stops
  /// after a ring's worth of payloads, or a writer that keeps up would hold the caller for milliseconds.
  template <typename Handle>
  unsigned read(unsigned budget, Handle&& handle) noexcept {
    unsigned spent = 0;
    fragments_in_a_row_ = 0;
    const std::uint32_t start = reader_.bulk_position();
    for (; spent < budget && reader_.has_packet() && reader_.bulk_position() - start <= RingMemory::bulk_size;
         ++spent) {
      const Header header = reader_.header();
      if (header.length >= max_fragment || header.has(Header::single_copy)) [[unlikely]] {
        if (!read_long(header, handle)) break;
        spent += header.has(Header::single_copy) ? single_copy_weight - 1 : 0;
        continue;
      }
      if (spent != 0) reader_.prefetch(4);
      if (RingMemory::is_bulk(header.total)) reader_.prefetch_next_payload(header.length);
      deliver_piggybacked_ack(header, handle);
      handle(Packet{header, reader_.payload(header.length), nullptr, spent == 0});
      reader_.advance(header.length);
      patience_.note_packet(header.type == PacketType::write);
      note_read(header.type > PacketType::write || header.has(Header::ack_request));
    }
    return spent;
  }

  /// False if the latest packet was a small message that its sender does not wait for.
  [[nodiscard]] bool peer_waits() const noexcept { return peer_waits_; }

  /// Lets queued senders use the room that the peer has made. Returns how many packets they wrote.
  unsigned resume_senders() noexcept { return congested_ ? serve_queue() : 0; }

  /// Tells the peer of what was written and read, ringing its doorbell if it is not polling.
  void flush() noexcept {
    if (read_) reader_.release();
    // On x86 a fence would wait for the slot's cache line, and a peer that stops polling allows for its
    // absence: see ShmFabric::prepare_to_sleep. Elsewhere nothing bounds how long a store stays unseen.
    if constexpr (keeps_stores_in_order) {
      std::atomic_signal_fence(std::memory_order_seq_cst);
    } else {
      std::atomic_thread_fence(std::memory_order_seq_cst);
    }
    if (!writer_.is_polled()) alert_peer();
    wrote_ = read_ = false;
  }

  [[nodiscard]] bool is_polled() const noexcept { return writer_.is_polled(); }
  /// False if the next packet will ring the peer's doorbell.
  [[nodiscard]] bool is_peer_awake() const noexcept { return writer_.is_awake(); }
  void set_polling(bool polling) noexcept { reader_.set_polling(polling); }

  /// Notes a packet that the peer's application has no reason to poll for.
  void expect_no_poll() noexcept { one_sided_ = true; }

  /// Call it at intervals while polling finds nothing. It rings the doorbell of a peer that is marked as
  /// polling, but has stopped.
  void check_peer() noexcept;
  /// The same before a sleep, after which there are no more checks.
  void check_peer_before_sleep() noexcept;

  /// Empties the socket. False if the peer has gone, or speaks another version.
  [[nodiscard]] bool read_doorbell() noexcept;

  [[nodiscard]] std::uint32_t position() const noexcept { return writer_.written(); }
  [[nodiscard]] bool has_unread(std::uint32_t up_to_position) const noexcept;
  [[nodiscard]] bool peer_is_congested() const noexcept { return reader_.writer_waiting(); }

  /// True once the peer has left a full ring unread for so long that unreliable traffic should be
  /// dropped, as a switch would drop it.
  [[nodiscard]] bool stalled() const noexcept { return stalled_ && writer_.read() == read_at_tick_; }

  /// Watches for a stall; see Timer::on_tick.
  std::optional<Time> on_tick(Time now) noexcept;

  List<Sender> queued_senders;

 private:
  struct Posted {
    Header header;
    std::vector<std::byte> payload;
  };

  struct UnreadCopy {
    SingleCopyNote* note = nullptr;
    std::uint32_t position = 0;
    std::uint32_t qp_number = 0;
    std::uint32_t key = 0;
  };

  static bool is_valid_single_copy(const Header& header) noexcept;

  void deliver_piggybacked_ack(const Header& header, auto& handle) noexcept {
    if (const CompactAck ack{header.destination, reader_.piggybacked_ack()}) handle(Packet{ack.header(), {}});
  }

  void note_read(bool peer_waits) noexcept {
    peer_waits_ = peer_waits;
    read_ = true;
    checks_starved_ = 0;
  }

  /// Reads a whole fragment or a single-copy transfer, and gives its room back at once. False if it is
  /// garbage.
  [[gnu::noinline]] bool read_long(const Header& header, auto& handle) noexcept {
    const bool single_copy = header.has(Header::single_copy);
    if (single_copy ? !is_valid_single_copy(header) : header.length != max_fragment) {
      hang_up();
      return false;
    }
    reader_.begin_long_copy();
    deliver_piggybacked_ack(header, handle);
    if (single_copy) {
      timed_since_ = read_clock();
      SingleCopy payload(peer_process_,
                         *reinterpret_cast<const SingleCopyNote*>(reader_.payload(max_fragment).data()));
      handle(Packet{header, payload.bytes(header.length), &payload});
      if (payload.is_unreadable()) reader_.refuse_single_copy();
    } else {
      handle(Packet{header, reader_.payload(max_fragment)});
    }
    time_copy(header);
    reader_.advance(max_fragment);
    note_read(true);
    flush();
    return true;
  }

  void store_long(std::byte* place, Bytes payload) noexcept;
  void time_copy(const Header& header) noexcept;
  [[gnu::noinline]] bool post_delayed_ack() noexcept;
  bool admit_slowly(Sender& sender, std::uint32_t length) noexcept;
  bool congest(std::uint32_t length) noexcept;
  [[gnu::noinline]] unsigned serve_queue() noexcept;
  void write(const Header& header, Bytes payload) noexcept;
  void queue(Sender& sender) noexcept;
  void wake_passive_target() noexcept;
  [[gnu::noinline]] void alert_peer() noexcept;
  void ring_doorbell() noexcept;
  void hang_up() noexcept;

  Descriptor socket_;
  Rings rings_;
  RingWriter writer_;
  RingReader reader_;
  std::uint32_t own_slot_;
  std::uint32_t peer_slot_;
  CompactAck delayed_ack_{};
  bool delayed_ack_is_awaited_ = false;
  std::deque<Posted> backlog_;
  unsigned fragments_in_a_row_ = 0;
  bool congested_ = false;
  bool serving_ = false;
  bool wrote_ = false;
  bool read_ = false;
  bool peer_waits_ = false;
  Patience patience_;

  bool one_sided_ = false;
  bool stalled_ = false;
  std::uint32_t read_at_check_ = 0;
  // For how many calls of `check_peer` the peer has:
  unsigned checks_unread_ = 0;   ///< read nothing, while a write, read or atomic waits in its ring
  unsigned checks_full_ = 0;     ///< read nothing, while its ring is full
  unsigned checks_starved_ = 0;  ///< written nothing, while it says that it has more to send
  std::uint32_t read_at_tick_ = 0;
  std::optional<Time> stall_deadline_;

  pid_t peer_process_ = 0;  ///< 0 if it is in a namespace that we cannot see
  std::uint64_t secret_ = 0;
  std::uint32_t single_copies_sent_ = 0;
  unsigned single_copies_preferred_ = 0;
  CopyCosts costs_;
  Time timed_since_ = 0;  ///< 0 unless the next long packet is a sample
  CopyTrials trials_;
  StoreChoice stores_;
  std::array<UnreadCopy, RingMemory::fragment_count>
      single_copies_{};  ///< the latest, among them all unread ones
};

}  // namespace verbsmith::soft
