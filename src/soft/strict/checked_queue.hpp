// A send or receive queue under strict mode: the checks of a post, and which requests a completion covers.
#pragma once

#include <functional>

#include "soft/engine/queue_pair.hpp"
#include "soft/strict/tracker.hpp"

namespace verbsmith::soft::strict {

class CheckedQueue final : public QueueCheck {
 public:
  /// Whose queue it is: one of these.
  struct Owner {
    Qp* qp = nullptr;
    Srq* srq = nullptr;
    Wq* wq = nullptr;
  };

  /// `receives` is null for a send queue.
  CheckedQueue(Tracker& tracker, Engine& engine, Owner owner, ReceiveQueue* receives, bool scatters);
  CheckedQueue(const CheckedQueue&) = delete;
  CheckedQueue& operator=(const CheckedQueue&) = delete;
  ~CheckedQueue() override;

  void on_send(const SendRequest& request, std::span<const ibv_sge> entries,
               const void* address) noexcept override;
  void on_receive(const ibv_recv_wr& request, std::uint16_t ticket) noexcept override;
  void on_response(std::uint32_t responder_resources) noexcept override;
  void on_failing() noexcept override;
  void on_cleared() noexcept override;

  /// Of the requests that have no completion yet, the oldest first.
  [[nodiscard]] List<Entry>& entries() noexcept { return entries_; }
  /// Calls `take` for each entry that a completion covers, which must take it off the queue.
  void hand_over(const Completion& completion, auto take) noexcept {
    if (slots_ == nullptr) {
      completed_ += completion.slots;
      for (Entry* entry = nullptr;
           (entry = entries_.front()) != nullptr && entry->posting.serial < completed_;)
        take(*entry);
      return;
    }
    // The receives of an SRQ complete in any order.
    std::optional<std::uint64_t> serial;
    entries_.find_if([&](Entry& entry) {
      if (serial ? entry.posting.serial != *serial
                 : static_cast<std::uint16_t>(entry.posting.serial) != completion.ticket)
        return serial.has_value();
      serial = entry.posting.serial;
      take(entry);
      return false;
    });
  }
  /// Also those that are complete. `visit` may end the entry.
  void for_each_entry(const std::function<void(Entry&)>& visit) noexcept;

  [[nodiscard]] bool is_shared() const noexcept { return owner_.srq != nullptr; }
  /// False if the device would carry out none of its requests.
  [[nodiscard]] bool is_live() const noexcept;
  /// True if a completion will cover this send, or has.
  [[nodiscard]] bool is_awaited(const Entry& entry) const noexcept {
    return entry.posting.serial < signaled_before_;
  }
  [[nodiscard]] std::optional<std::uint32_t> number() const noexcept;
  [[nodiscard]] const void* slots() const noexcept { return slots_; }
  /// Whether mlx5 would deliver small messages within their completions.
  [[nodiscard]] bool scatters() const noexcept { return scatters_; }
  void report_scatter(const Posting& posting, Range bytes) noexcept;
  /// For data that the CPU copies now, from `bytes`.
  void check_inline_order(const Posting& posting, Range bytes) noexcept {
    if (bytes.start < bytes.end) check_local_order(posting, bytes, {}, true);
  }
  /// For a program that may learn of completions from a counter.
  void stop_tracking() noexcept;

  /// Those that it has handed to CQs, and that await a poll.
  std::size_t complete_entries = 0;

 private:
  [[nodiscard]] Posting posting_of(std::uint64_t id, unsigned opcode, std::uint64_t length,
                                   std::uint64_t serial, std::span<const ibv_sge> entries);
  /// Gives a request that a card has read the place and the id that it was posted with, as far as known.
  [[gnu::noinline]] void consult_announcements(Posting& posting,
                                               std::span<const ibv_sge> entries) const noexcept;
  /// Checks an SGE, and returns its entry; or null if it names no memory that can be tracked.
  Entry* track(const Posting& posting, const ibv_sge& piece, bool is_written, bool may_stay_empty = false);
  void track_send(const SendRequest& request, std::span<const ibv_sge> entries, const void* address,
                  std::uint64_t serial);

  // In ordering.cpp.
  [[nodiscard]] RemoteTarget target_of(const SendRequest& request) const noexcept;
  void check_local_order(const Posting& posting, Range bytes, const RemoteTarget& target,
                         bool is_inline) noexcept;
  void check_remote_order(const Posting& posting, const RemoteTarget& target) noexcept;
  void note_local_access(Entry& entry);
  void note_remote_access(Entry& entry);
  void report_overlap(const Posting& posting, Range bytes, const char* side, const Entry& earlier) noexcept;

  Tracker& tracker_;
  Engine& engine_;
  Owner owner_;
  const MemoryAccess& memory_;
  const void* slots_;
  bool scatters_;
  bool is_tracking_ = true;
  bool has_checked_depth_ = false;
  std::uint64_t posted_ = 0;
  std::uint64_t completed_ = 0;
  std::uint64_t signaled_before_ = 0;
  std::uint64_t fenced_before_ = 0;
  Posting first_read_;
  List<Entry> entries_;
  ListHook<CheckedQueue> tracker_hook_{this, tracker_.queues};
};

/// The most that mlx5 delivers within a completion of the usual size.
inline constexpr std::uint32_t most_scattered_bytes = 32;

}  // namespace verbsmith::soft::strict
