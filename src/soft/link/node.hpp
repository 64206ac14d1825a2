// This process's place on the fabric: its slot, its links, its one lock, and the making of progress.
//
// Threads that post or poll do the work. While they keep polling the node is "attended", and peers
// spare the system call that rings the bell. Otherwise the helper thread (helper.cpp) does the work.
#pragma once

#include <array>
#include <memory>
#include <vector>

#include "soft/link/directory.hpp"
#include "soft/link/interruptions.hpp"
#include "soft/link/link.hpp"
#include "soft/link/locks.hpp"
#include "soft/link/node_lock.hpp"
#include "soft/link/number_table.hpp"
#include "soft/link/processors.hpp"
#include "soft/link/tap.hpp"
#include "soft/link/worker.hpp"

namespace verbsmith::soft {

/// Something that a forked child must repair before it uses the device.
class ForkAware {
 public:
  virtual ~ForkAware() = default;
  virtual void after_fork() noexcept = 0;

  ListHook<ForkAware> fork_hook{this};
};

/// Every member but `lock` and the static ones needs the lock: hold a Turn.
class Node {
 public:
  static Node& get() noexcept {
    Node* node = instance_.load(std::memory_order_acquire);
    return node != nullptr ? *node : create();
  }

  NodeLock& lock() noexcept { return lock_; }

  /// True in a signal handler that has interrupted this thread's post or poll. The node is then in the middle
  /// of a change, and nothing may touch it.
  [[nodiscard]] static bool is_interrupted() noexcept {
    const Node* node = instance_.load(std::memory_order_acquire);
    return node != nullptr && node->lock_.is_held_by_caller();
  }

  /// Takes a slot and starts the helper, unless that is done. Returns the slot.
  std::uint32_t join();
  /// Gives up the slot and the links, unless packets or timers are still waiting. Returns the helper, which
  /// has been stopped, to be joined without the lock; or null.
  [[nodiscard]] std::shared_ptr<Worker> leave_if_idle() noexcept;
  [[nodiscard]] bool is_own(std::uint32_t number) const noexcept { return slot_of(number) == slot_; }

  /// Learns the fabric's subscriptions, the first time that it is called. Lets go of the lock meanwhile.
  void join_directory();
  [[nodiscard]] bool has_joined_directory() const noexcept { return welcome_deadline_.has_value(); }
  [[nodiscard]] const Directory& directory() const noexcept { return directory_; }
  std::uint32_t subscribe(const Subscription& subscription);
  void unsubscribe(std::uint32_t id) noexcept;

  NumberTable<Endpoint>& endpoints() noexcept { return endpoints_; }

  /// The link to the node that has `number`, if there is one already.
  [[nodiscard]] Link* existing_link(std::uint32_t number) const noexcept { return routes_[slot_of(number)]; }
  /// The same, connecting if need be. Null if no node has that slot.
  Link* connect(std::uint32_t number);
  /// The same for the data path, where a failure is a lost packet.
  Link* route(std::uint32_t number) noexcept {
    Link* link = existing_link(number);
    return link != nullptr ? link : try_connect(number);
  }

  void deliver(const Packet& packet) noexcept {
    Endpoint* endpoint = endpoints_.find(packet.header.destination);
    if (endpoint == nullptr) [[unlikely]] {
      return log_stray(packet.header);
    }
    if (disturbance_ == nullptr || disturbance_->lets_in(packet.header)) endpoint->receive(packet);
  }

  void add_tap(Tap& tap);
  void set_disturbance(Disturbance* disturbance) noexcept;
  [[nodiscard]] Disturbance* disturbance() const noexcept { return disturbance_; }

  /// True while packets must go by `divert`.
  [[nodiscard]] bool diverts() const noexcept { return diverts_; }
  void divert(const Packet& packet) noexcept;

  /// Puts a diverted packet on the wire, past the taps.
  void emit(const Packet& packet) noexcept;

  /// Room for one payload that cannot be handed over in place.
  std::byte* scratch() noexcept { return scratch_.data(); }

  void queue_transmit(Endpoint& endpoint) noexcept {
    read_since_transmit_ = 0;
    to_transmit_.push_back(endpoint.transmit_hook);
  }
  /// The same for the application's own turn, in which nobody is in the middle of `transmit`.
  void transmit_now(Endpoint& endpoint) noexcept {
    read_since_transmit_ = 0;
    if (!endpoint.transmit_hook.linked()) endpoint.transmit();
  }
  void queue_answer(Endpoint& endpoint) noexcept { to_answer_.push_back(endpoint.answer_hook); }
  void queue_flush(Link& link) noexcept { to_flush_.push_back(link.flush_hook); }

  void start_timer(Timer& timer) noexcept {
    timers_.start(timer);
    keep_ticking();
  }

  void keep_ticking() noexcept {
    busy_ticks_ = ticks_after_work;
    if (!ticking_) start_ticking();
  }

  void repair_after_fork(ForkAware& object) noexcept { fork_aware_.push_back(object.fork_hook); }

  /// Does the work that was queued during a turn.
  void settle() noexcept {
    if (!to_answer_.empty() || !to_transmit_.empty() || !to_flush_.empty()) run_queued();
  }

  /// The application polls a CQ. If that has completions already, what peers sent mostly stays in the
  /// rings, where it slows them down instead of overrunning the application's receives.
  void poll(bool has_completions) noexcept {
    ++polls_;
    if (has_completions && attended_ && polls_ % packets_a_poll != 0) {
      polled_.store(true, std::memory_order_relaxed);
      idle_polls_ = 0;
    } else {
      poll_links(has_completions);
    }
  }

  [[nodiscard]] bool is_attended() const noexcept { return attended_; }
  /// True if the caller will come back to a link that it leaves with more to write.
  [[nodiscard]] bool will_return() const noexcept { return attended_ || helper_at_work_; }
  /// True if two CPUs can be had for a large payload: the application would otherwise spin, or the helper
  /// serves a peer that does. A helper that stands in for a poller is called too late to keep a ring full.
  [[nodiscard]] bool has_time_to_copy(const Link& link) const noexcept {
    if (crowded_ || link.prefers_loans()) return false;
    return helper_at_work_ ? !attended_ && link.is_polled() : attended_;
  }

  /// True if the poller should let another process run: it has long found nothing, and the fabric has more
  /// processes than CPUs.
  [[nodiscard]] bool should_yield() const noexcept { return crowded_ && idle_polls_ >= idle_polls_to_yield; }

  /// Takes back what was lent of a QP's or a region's memory; see Link::withdraw_loans.
  void withdraw_loans(std::uint32_t qp_number, std::uint32_t key) noexcept {
    for (const auto& link : links_) link->withdraw_loans(qp_number, key);
  }

  /// Takes in all that peers have sent.
  void catch_up() noexcept;

  /// A CQ was armed (1), or is so no longer (-1).
  void count_armed(int change) noexcept {
    armed_queues_ += change;
    if (change > 0) polls_while_armed_ = 0;
  }

  /// The application may go to sleep: peers must ring the bell from now on.
  void rest() noexcept;
  /// The same when it has armed a CQ, and so waits for its peers.
  void rest_and_wait() noexcept;

 private:
  static constexpr unsigned packets_a_poll = 32;
  static constexpr unsigned ticks_after_work = 8;
  static constexpr unsigned idle_polls_to_yield = 16;

  friend class Helper;

  Node() = default;
  [[gnu::cold]] static Node& create() noexcept;
  void start_child() noexcept;
  void leave_after_fork() noexcept;
  std::shared_ptr<Worker> leave() noexcept;

  [[gnu::cold]] static void log_stray(const Header& header) noexcept;
  Link* try_connect(std::uint32_t number) noexcept;
  Link* add_link(std::unique_ptr<Link> link);
  void drop_link(Link& link) noexcept;
  void count_peers() noexcept;
  void take_held_back() noexcept;

  bool is_polling_steadily() noexcept;
  void poll_links(bool has_completions) noexcept;
  unsigned progress(unsigned budget) noexcept;
  void run_queued() noexcept;
  [[gnu::cold]] void rejoin_if_cut_off() noexcept;
  void set_attended(bool attended) noexcept;
  std::optional<Time> run_timers(Time now) noexcept;
  void start_ticking() noexcept;

  static inline std::atomic<Node*> instance_ = nullptr;

  NodeLock lock_;
  std::uint32_t slot_ = node_slots;  ///< none until `join`
  NumberTable<Endpoint> endpoints_;
  std::vector<std::unique_ptr<Link>> links_;
  List<Endpoint> to_answer_;
  List<Endpoint> to_transmit_;
  List<Link> to_flush_;
  List<ForkAware> fork_aware_;

  bool diverts_ = false;
  Disturbance* disturbance_ = nullptr;
  std::vector<Tap*> taps_;

  bool attended_ = false;
  bool shown_attended_ = false;  ///< to the peers, who hear of its end only in `rest`
  bool helper_at_work_ = false;
  bool ticking_ = false;
  unsigned busy_ticks_ = 0;
  unsigned polls_ = 0;
  int armed_queues_ = 0;
  unsigned polls_while_armed_ = 0;
  unsigned idle_polls_ = 0;  ///< in a row, with nothing found
  Processors processors_;
  bool crowded_ = false;
  unsigned read_since_transmit_ = 0;
  bool was_asked_for_data_ = false;  ///< by a read or an atomic; the helper clears it
  bool caught_up_with_stream_ = false;
  // These two pass between a poller and the helper without the lock, so that a tick never stalls a poller.
  std::atomic<bool> polled_ = false;
  std::atomic<bool> timers_due_ = false;

  std::shared_ptr<class Helper> helper_;
  bool forks_in_handler_ = false;
  TimerWheel timers_;
  Directory directory_;
  std::optional<Time> welcome_deadline_;
  std::array<Link*, node_slots> routes_{};
  alignas(64) std::array<std::byte, max_fragment> scratch_{};
};

/// Holds the node's lock, and does the queued work before it lets go.
class Turn {
 public:
  Turn() noexcept : node(Node::get()), is_nested(!node.lock().lock()) {}
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;

  ~Turn() {
    if (is_nested) [[unlikely]] {
      return;
    }
    node.settle();
    node.lock().unlock();
  }

  Node& node;
  /// True if the thread held the lock already. At an entry point, see Node::is_interrupted.
  const bool is_nested;
};

/// Refuses with EDEADLK if Node::is_interrupted.
void refuse_if_interrupted();

/// A Turn for the control path, which makes system calls.
class ControlTurn : private Uninterrupted, public Turn {
 public:
  ControlTurn() {
    if (is_nested) refuse_if_interrupted();
  }
};

/// Waits, without the lock, until `done()` holds under it. Only for waits that are rare and on the
/// control path.
template <typename Done>
void wait_unlocked(Node& node, Done&& done) {
  for (timespec pause{.tv_nsec = 20 * microsecond}; !done();) {
    node.settle();
    node.lock().unlock();
    {
      const Interruptible interruptible;
      ::nanosleep(&pause, nullptr);
    }
    if (pause.tv_nsec < 10 * millisecond) pause.tv_nsec *= 2;
    node.lock().lock();
  }
}

}  // namespace verbsmith::soft
