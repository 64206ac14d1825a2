// What the handles Peer and Operation refer to.
#pragma once

#include <deque>
#include <exception>
#include <map>
#include <mutex>

#include "cm/peer/inbox.hpp"
#include "cm/peer/known_regions.hpp"
#include "cm/peer/poll_set.hpp"
#include "cm/peer/rows.hpp"
#include "cm/peer/wire.hpp"
#include "cm/state.hpp"
#include "verbs/spin_policy.hpp"
#include "verbsmith/cm/peer.hpp"

namespace verbsmith::detail {

/// The state of an Operation. The connection's lock guards it until it is done.
struct Task {
  enum class Kind : std::uint8_t { connect, send, recv, write, read, fetch_add, compare_swap, close };

  Kind kind{};
  ConstBuffer buffer;
  RemoteSlice remote;
  std::uint64_t operand = 0;
  std::uint64_t desired = 0;
  /// In place of `buffer` and `remote`, for `write_many` and `read_many`.
  std::unique_ptr<Rows> rows;
  /// Once the rows have moved, the task becomes the send of this.
  std::optional<ConstBuffer> notice;
  /// Set for a `recv_into`, whose target is `buffer`.
  std::optional<IfTooLong> if_too_long;

  /// What a read or a write posts next.
  Piece piece;
  /// How much of a message has been posted.
  std::size_t posted = 0;
  /// Its requests in the send queue. For a message, those that read the application's region.
  unsigned requests = 0;
  bool vetted = false;
  bool moves_nothing = false;
  bool done = false;
  /// Its owner was told that it is not done, and may be asleep.
  bool parked = false;
  std::exception_ptr error;
  std::optional<Inbox::Entry> received;
  /// The length of a message that is in `buffer`. Then `received` has the room to take it back.
  std::optional<std::size_t> placed;
  std::uint64_t previous = 0;

  [[nodiscard]] bool is_atomic() const noexcept {
    return kind == Kind::fetch_add || kind == Kind::compare_swap;
  }
  /// The buffer of a `recv_into` was a MutableBuffer.
  [[nodiscard]] std::span<std::byte> target() const noexcept {
    return {const_cast<std::byte*>(buffer.bytes().data()), buffer.bytes().size()};
  }
  template <typename Visit>
  void for_each_buffer(Visit visit) {
    visit(buffer);
    if (rows) rows->for_each_buffer(visit);
  }
};

/// Throws EINVAL for a value that is out of range.
void check_options(const PeerOptions& options);

/// There is no thread behind it: whichever call comes in does the work of all tasks.
class PeerState {
 public:
  /// `id` has `channel` to itself. `name` is the peer's address.
  static std::shared_ptr<PeerState> create(CmChannel channel, CmId id, std::string name,
                                           const PeerOptions& options);
  PeerState(const PeerState&) = delete;
  PeerState& operator=(const PeerState&) = delete;
  ~PeerState();

  /// For the id of a request, before any other thread knows it.
  void accept(const wire::Greeting& client);

  // tasks.cpp
  void start(const std::shared_ptr<Task>& task);
  enum class Effort : std::uint8_t {
    none,
    completions,  ///< what takes no system call
    all,          ///< which ends ready to sleep
  };
  /// Whether the task is done.
  bool poll(Task& task, Effort effort);
  void wait(Task& task, const Wait& wait);
  /// False if it was done already.
  bool cancel(Task& task) noexcept;
  /// Cancels a `recv_into` without touching its buffer.
  void abandon(Task& task) noexcept;
  /// The last call for each task that was started.
  void release(Task& task) noexcept;
  int watch_fd();
  std::string failure();

  // memory.cpp
  RemoteSlice expose(const ConstBuffer& memory, bool writable, Parents keep_alive);
  RemoteSlice expose(const DmaBuf& memory, bool writable);
  MemoryRegion register_dmabuf(const DmaBuf& memory, bool writable);
  void add_region(const MemoryRegion& region, bool writable);
  void withdraw(const RemoteSlice& remote);

  [[nodiscard]] const CmId& id() const noexcept { return id_; }
  [[nodiscard]] int progress_fd() const noexcept { return events_.fd(); }
  [[nodiscard]] const PeerOptions& options() const noexcept { return options_; }
  [[nodiscard]] bool inherited() const noexcept { return mark_.inherited(); }
  /// Whether the caller is a signal handler that has interrupted a call on this connection, or the `exit` of
  /// one. The state may be half changed, and its lock will not be released.
  [[nodiscard]] bool interrupted() const noexcept;

 private:
  using Tasks = std::deque<std::shared_ptr<Task>>;

  /// Holds the lock. On release it updates the doorbells, and drops the retired regions.
  class Lock {
   public:
    explicit Lock(PeerState& peer);
    Lock(const Lock&) = delete;
    Lock& operator=(const Lock&) = delete;
    ~Lock();

   private:
    PeerState& peer_;
    const PeerState* outer_;
  };

  /// Tells the connection's requests from any that the application posts on the QP.
  static constexpr std::uint64_t own_request = 0x7665'7262'736d'6974;
  static constexpr unsigned most_chained = 56;

  /// A chain in the send queue, with one completion. Each takes at least one slot, and they complete in
  /// order.
  struct Request {
    unsigned slots = 1;
    unsigned entries = 1;
    /// Null for a packet that the device reads from the slots alone.
    std::shared_ptr<Task> task;
    /// Where the bytes go that a read has put in the slots.
    std::vector<std::span<std::byte>> targets;
    /// It ends the task's transfer.
    bool last = false;
  };

  PeerState(CmChannel channel, CmId id, std::string name, const PeerOptions& options);

  // tasks.cpp
  void throw_if_inherited() const;
  void throw_if_interrupted() const;
  Tasks& queue_of(const Task& task) noexcept;
  void finish(Task& task, std::exception_ptr error = nullptr) noexcept;
  void let_go_if_idle(Task& task) noexcept;
  void finish_first(Tasks& tasks, std::exception_ptr error = nullptr) noexcept;
  void finish_all(Tasks& tasks, const std::exception_ptr& error) noexcept;
  void set_parked(Task& task, bool parked) noexcept;
  void advance() noexcept;
  void prepare_to_sleep() noexcept;
  bool has_task_to_wake();
  /// A number that changes while the task gets on.
  [[nodiscard]] std::size_t progress_of(const Task& task) const noexcept;
  /// Whether the task is done.
  bool spin(Task& task, const Wait& limit);

  // lifetime.cpp
  void set_up();
  void take_events();
  void meet(const wire::Greeting& greeting) noexcept;
  [[nodiscard]] ConnectionParameters parameters() const;
  void begin_closing();
  void conclude();
  [[nodiscard]] std::exception_ptr cause_of_end() const;
  void end(std::exception_ptr cause) noexcept;
  void fail_tasks() noexcept;

  // memory.cpp
  Access access_for_peer(bool writable);
  RemoteSlice add_exposed(const MemoryRegion& region);

  // receiving.cpp
  void post_receive(std::uint64_t slot);
  void take_receives();
  void take_fragment(std::span<const std::byte> bytes);
  void make_landing_area() noexcept;
  bool take_bytes(std::span<const std::byte> bytes);
  void deliver() noexcept;
  void stop_filling() noexcept;
  [[nodiscard]] unsigned credits_to_return() const noexcept;

  // sending.cpp
  void take_sends();
  void note_problem(const Completion& completion) noexcept;
  void post_requests();
  void post_packet(wire::Kind kind, std::uint64_t message_size = 0, std::span<const std::byte> payload = {});
  bool post_fragment();
  bool post_part(Task& task);
  [[nodiscard]] std::exception_ptr refusal_of(Task& task) const;
  [[nodiscard]] std::size_t common_slot_size() const noexcept {
    return std::min<std::size_t>(slot_size_, peer_.slot_size);
  }
  [[nodiscard]] std::size_t staging_offset(unsigned slot) const noexcept;
  [[nodiscard]] std::size_t free_offset() const noexcept;
  [[nodiscard]] bool has_room() const noexcept {
    return slots_used_ < wire::window && entries_used_ < queue_depth_;
  }
  [[nodiscard]] bool awaits_sends() const noexcept;
  void add_request(Request request);

  // transfers.cpp
  [[nodiscard]] bool is_direct(const ConstBuffer& buffer, Task::Kind kind) const noexcept;
  [[nodiscard]] bool has_room_for_chain() const noexcept;
  [[nodiscard]] bool needs_confirmation() const noexcept { return device_.iwarp && device_.reads; }
  bool post_transfer();
  bool load_piece(Task& task) noexcept;
  void post_atomic(const Task& task);
  void post_chain(Task& task);
  void post_confirmation(std::shared_ptr<Task> task);
  void complete(const Request& request);
  void conclude_transfer(const std::shared_ptr<Task>& task);

  const ProcessMark mark_;
  const PeerOptions options_;
  const std::size_t slot_size_;
  const std::string name_;
  Pausing<std::mutex> mutex_;

  // Before the QP, which must go first.
  MemoryRegion incoming_;
  MemoryRegion staging_;
  MemoryRegion landing_area_;
  std::deque<Request> requests_;
  std::map<std::uint32_t, MemoryRegion> exposed_;
  KnownRegions known_;
  /// Dropping a region may run the application's code, so that waits until the lock is released.
  std::vector<Parent> retired_;

  const CmChannel channel_;
  const CmId id_;
  CompletionChannel completions_;
  CompletionQueue send_cq_;
  CompletionQueue recv_cq_;
  QueuePair qp_;
  struct {
    bool reads = false;
    bool atomics = false;
    bool iwarp = false;
    std::size_t longest_request = 0;
  } device_;

  SpinPolicy spin_policy_;
  PollSet events_;
  /// Raised while a parked task is done. A lone task is finished by its owner, which saves the descriptor.
  std::optional<Doorbell> doorbell_;
  unsigned tasks_ = 0;
  unsigned tasks_to_wake_ = 0;
  struct Watch {
    PollSet set;
    Doorbell doorbell{set};
  };
  std::unique_ptr<Watch> watch_;

  Tasks connects_;
  Tasks sends_;
  Tasks receives_;
  Tasks transfers_;  ///< those that have more to post
  Tasks closes_;

  /// For polls of either CQ. On the stack it would be cleared for each.
  std::array<Completion, 16> polled_;
  Inbox inbox_;
  /// The first of `receives_`, while the inbox diverts a message into its buffer.
  Task* filling_ = nullptr;
  wire::Greeting peer_;
  unsigned credits_ = 0;
  unsigned credits_owed_ = 0;
  unsigned first_slot_ = 0;
  unsigned slots_used_ = 0;
  unsigned queue_depth_ = 0;
  unsigned longest_chain_ = 0;
  unsigned entries_used_ = 0;
  std::size_t requests_completed_ = 0;

  enum class Offer : std::uint8_t { none, due, over } offer_ = Offer::none;
  std::optional<RemoteSlice> peers_landing_area_;
  unsigned parts_written_ = 0;
  unsigned parts_read_ = 0;

  bool established_ = false;
  bool heard_ = false;  ///< on iWARP, the server must not speak first
  /// The last message was one. It is read without the lock.
  std::atomic<bool> heard_notice_ = false;
  bool open_ = false;
  bool closed_ = false;
  bool said_goodbye_ = false;
  bool asked_confirmation_ = false;
  bool heard_goodbye_ = false;
  bool ended_ = false;
  std::optional<Completion> fault_;
  /// What new tasks fail with.
  std::exception_ptr failure_;
};

}  // namespace verbsmith::detail
