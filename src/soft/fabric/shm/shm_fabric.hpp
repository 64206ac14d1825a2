// The fabric of one machine. Each process takes a slot, which is the name of a socket, and the upper bits of
// its QP numbers. Two processes that exchange packets share a Link.
#pragma once

#include <memory>
#include <vector>

#include "soft/fabric/local_path.hpp"
#include "soft/fabric/shm/directory.hpp"
#include "soft/fabric/shm/processors.hpp"
#include "soft/fabric/shm/shm_path.hpp"

namespace verbsmith::soft {

/// Its members are in shm_fabric.cpp (slots and links), shm_progress.cpp (reading the links) and
/// shm_addresses.cpp.
class ShmFabric final : public Fabric {
 public:
  /// What the fabric needs of the process.
  class Host : public CallerState {
   public:
    /// Asks for a call of `on_readable` whenever more can be read from the descriptor.
    virtual void watch(int descriptor) = 0;
    virtual void unwatch(int descriptor) noexcept = 0;
    virtual void on_peers_changed(long peers, long cpus) noexcept = 0;

   protected:
    ~Host() = default;
  };

  ShmFabric(Engine& engine, Host& host) noexcept;

  // Membership.

  /// Takes a slot: `preferred`, if that is given and free. Throws a Refusal.
  void join(std::optional<std::uint32_t> preferred);
  /// Drops the links, and gives up the slot.
  void leave() noexcept;
  /// The same in a forked child, which must not touch its parent's rings.
  void forget() noexcept;
  /// Makes sure that nothing reaches a peer any more. Safe in a signal handler.
  void cut_off() noexcept;

  [[nodiscard]] std::optional<std::uint32_t> slot() const noexcept { return slot_; }
  /// False if it has no slot, or the application has closed the socket that holds it.
  [[nodiscard]] bool has_socket() const noexcept { return listener_.get() >= 0; }
  [[nodiscard]] bool has_links() const noexcept { return !links_.empty(); }
  [[nodiscard]] bool has_backlog() const noexcept;
  /// True if neither `progress` nor `on_tick` has anything to do.
  [[nodiscard]] bool is_idle() const noexcept;

  /// Accepts links, reads doorbells, and notices deaths.
  void on_readable(int descriptor);

  /// The socket of the oldest management request that has come, or empty.
  Descriptor take_request() noexcept;

  /// Asks every process for its subscriptions and shared QPs, from now on.
  void follow_subscriptions();
  [[nodiscard]] bool follows_subscriptions() const noexcept { return follows_subscriptions_; }
  [[nodiscard]] bool awaits_subscriptions() const noexcept { return directory_.awaits_welcome(); }

  // Progress.

  /// Delivers up to `budget` packets of each link, lets waiting senders go on, and settles. Returns how much
  /// it did.
  unsigned progress(unsigned budget) noexcept;

  /// Call it first in a post, which is probably a reply to the latest packet: the slot for that then comes
  /// from the peer's core while the request is checked. Much earlier, the peer's polls would take it back.
  /// Needs no lock.
  void prefetch_reply_slot() noexcept {
    if (const void* slot = reply_slot_.load(std::memory_order_relaxed)) {
      prefetch_for_writing(slot);
      reply_slot_.store(nullptr, std::memory_order_relaxed);
    }
  }

  /// A poller will be back, so it keeps the ACKs that its reply is about to piggyback.
  enum class Caller : bool { poller, other };
  /// Reads all that has come, and exchanges the delayed ACKs.
  void catch_up(Caller caller) noexcept;

  /// Tells the peers that this process polls, so that they need not ring its doorbell.
  void begin_polling() noexcept;
  [[nodiscard]] bool is_marked_polling() const noexcept { return is_marked_polling_; }
  /// Has them ring again, and takes in what they have sent until now.
  void prepare_to_sleep() noexcept;

  /// For a poller that has long found nothing: fetches the ACKs that peers delay, and see Link::check_peer.
  void check_peers() noexcept;
  void check_peers_before_sleep() noexcept;

  /// Watches for stalled links. Returns when to be called again.
  std::optional<Time> on_tick(Time now) noexcept;

  /// True once after a read or an atomic has come.
  bool take_request_for_data() noexcept { return std::exchange(has_request_for_data_, false); }
  [[nodiscard]] bool has_request_for_data() const noexcept { return has_request_for_data_; }
  /// True once after `progress` has read all of a one-way stream, whose sender is still writing.
  bool take_caught_up_with_stream() noexcept { return std::exchange(caught_up_with_stream_, false); }

  // Fabric.

  bool connect(std::uint32_t number) override { return connect_to(slot_of(number)) != nullptr; }
  [[nodiscard]] bool is_connected(std::uint32_t number) const noexcept override {
    return slot_of(number) == slot_ || routes_[slot_of(number)] != nullptr;
  }
  [[nodiscard]] bool reaches(const ibv_gid& address) const override;
  [[nodiscard]] bool reaches_other_host(const ibv_gid& address) const override;
  [[nodiscard]] const char* advice() const override;
  [[nodiscard]] bool leads_to(const Route& route, std::uint32_t number) noexcept override;
  [[nodiscard]] bool is_at(const ibv_gid& address, std::uint32_t number) noexcept override;
  void catch_up() noexcept override { catch_up(Caller::other); }
  void revoke_single_copies(std::uint32_t key) noexcept override;
  void update_subscriptions() noexcept override;
  void announce(const Subscriptions::Entry& entry) noexcept override;
  void withdraw(std::uint32_t id) noexcept override;
  void announce_shared_qp(const SharedQpNotice& notice) noexcept override;

 private:
  Path& find_path(std::uint32_t number, bool may_connect) noexcept override;
  ShmPath* connect_to(std::uint32_t slot);
  ShmPath* add_link(std::optional<Link::Ends> ends);
  void drop_link(ShmPath& path) noexcept;
  void set_route(std::uint32_t slot, ShmPath* path) noexcept;
  /// Calls `question(PeerHost&)`. A failure counts as no.
  bool ask_about(std::uint32_t slot, auto question) noexcept;
  void flush_links_soon() noexcept;
  void accept_links();
  void take_up_offer(int descriptor);
  [[gnu::noinline]] void deliver_other(Link& link, const Packet& packet) noexcept;
  inline void expect_reply_to(const Link& link) noexcept;
  void take_delayed_acks(bool is_patient) noexcept;
  void mark_polling(bool polling) noexcept;

  Engine& engine_;
  /// Two processes that connect at once have two links. Both are read, but only the one in `routes_` is
  /// written, which keeps packets in order.
  std::vector<std::unique_ptr<ShmPath>> links_;
  std::atomic<const void*> reply_slot_ = nullptr;  ///< only a hint, which may outlive its link
  unsigned read_since_transmit_ = 0;
  unsigned responses_read_ = 0;
  bool has_request_for_data_ = false;
  bool caught_up_with_stream_ = false;
  bool is_marked_polling_ = false;
  bool follows_subscriptions_ = false;
  bool accept_failed_ = false;

  Host& host_;
  std::optional<std::uint32_t> slot_;
  Descriptor listener_;
  Claim slot_claim_;
  Claim host_claim_;
  PeerHost own_host_;
  std::vector<Descriptor> awaiting_offer_;
  std::vector<Descriptor> requests_;
  LocalPath local_;
  DroppingPath nowhere_;
  Directory directory_;
  Processors processors_;
  std::array<ShmPath*, slot_count> routes_{};
};

}  // namespace verbsmith::soft
