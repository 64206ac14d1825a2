// What the handles Peer and Operation refer to.
#pragma once

#include <deque>
#include <exception>
#include <map>
#include <mutex>

#include "cm/peer/inbox.hpp"
#include "cm/peer/poll_set.hpp"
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

  /// How much of the buffer has been posted.
  std::size_t posted = 0;
  bool done = false;
  /// Its owner was told that it is not done, and may be asleep.
  bool parked = false;
  std::exception_ptr error;
  std::optional<Inbox::Entry> received;
  std::uint64_t previous = 0;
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
  /// The last call for each task that was started.
  void release(Task& task) noexcept;
  int watch_fd();
  std::string failure();

  // lifetime.cpp
  RemoteSlice expose(const ConstBuffer& memory, bool writable, Parents keep_alive);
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

  /// A request in the send queue. Each takes at least one slot, and they complete in order.
  struct Request {
    unsigned slots = 1;
    /// The rest is for reads, writes and atomics.
    std::shared_ptr<Task> task;
    std::size_t offset = 0;
    std::size_t length = 0;
    bool staged = true;
    /// The task is done when this one is.
    bool last = false;
  };

  PeerState(CmChannel channel, CmId id, std::string name, const PeerOptions& options);

  // tasks.cpp
  void throw_if_inherited() const;
  void throw_if_interrupted() const;
  Tasks& queue_of(const Task& task) noexcept;
  void finish(Task& task, std::exception_ptr error = nullptr) noexcept;
  void finish_first(Tasks& tasks, std::exception_ptr error = nullptr) noexcept;
  void finish_all(Tasks& tasks, const std::exception_ptr& error) noexcept;
  void set_parked(Task& task, bool parked) noexcept;
  void advance() noexcept;
  void prepare_to_sleep() noexcept;
  bool has_task_to_wake();
  [[nodiscard]] std::size_t bytes_moved(const Task& task) const noexcept;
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

  // receiving.cpp
  void post_receive(std::uint64_t slot);
  void take_receives();
  void take_fragment(std::span<const std::byte> bytes);
  void deliver() noexcept;
  [[nodiscard]] unsigned credits_to_return() const noexcept;

  // sending.cpp
  void take_sends();
  void complete(const Request& request);
  void note_problem(const Completion& completion) noexcept;
  void post_requests();
  void post_packet(wire::Kind kind, std::uint64_t message_size = 0, std::span<const std::byte> payload = {});
  void post_confirmation(std::shared_ptr<Task> task);
  [[nodiscard]] bool needs_confirmation() const noexcept { return device_.iwarp && device_.reads; }
  bool post_fragment();
  bool post_transfer();
  [[nodiscard]] bool is_direct(const Task& task) const noexcept;
  [[nodiscard]] std::exception_ptr refusal_of(const Task& task) const;
  [[nodiscard]] std::size_t staging_offset(unsigned slot) const noexcept;
  [[nodiscard]] std::size_t free_offset() const noexcept;
  [[nodiscard]] bool has_room() const noexcept { return slots_used_ < wire::window; }
  [[nodiscard]] bool awaits_sends() const noexcept;
  void add_request(Request request);

  const ProcessMark mark_;
  const PeerOptions options_;
  const std::size_t slot_size_;
  const std::string name_;
  Pausing<std::mutex> mutex_;

  // Before the QP, which must go first.
  MemoryRegion incoming_;
  MemoryRegion staging_;
  std::deque<Request> requests_;
  std::map<std::uint32_t, MemoryRegion> exposed_;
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

  Inbox inbox_;
  wire::Greeting peer_;
  unsigned credits_ = 0;
  unsigned credits_owed_ = 0;
  unsigned first_slot_ = 0;
  unsigned slots_used_ = 0;

  bool established_ = false;
  bool heard_ = false;  ///< on iWARP, the server must not speak first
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
