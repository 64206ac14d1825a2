// Posted receives: the queue of a QP, of an SRQ or of a work queue.
#pragma once

#include "soft/engine/completion_queue.hpp"
#include "soft/engine/scatter_list.hpp"

namespace verbsmith::soft {

inline constexpr std::uint32_t max_entries_a_request = 32;

/// A receive that has left its queue, and is being filled.
struct Receive {
  [[nodiscard]] std::uint64_t capacity() const noexcept { return total_length(entries); }

  [[nodiscard]] bool fill(std::uint32_t offset, Bytes data, RemotePayload* remote = nullptr) const noexcept {
    return ScatterList(entries, memory).scatter(offset, data, remote);
  }

  /// Its completion, with all but the outcome still to be set.
  [[nodiscard]] Completion completion(ibv_wc_status status, std::uint32_t qp_number) const noexcept {
    return {.plain = {.wr_id = id, .status = status, .opcode = IBV_WC_RECV, .qp_num = qp_number},
            .slots_in_use = slots_in_use,
            .slots = 1,
            .ticket = ticket};
  }

  std::uint64_t id;
  std::uint32_t* slots_in_use;
  MemoryAccess memory;
  /// As it is taken, these lie in the queue's slot, which the next post may fill again.
  std::span<const ibv_sge> entries;
  std::uint16_t ticket;
};

/// A responder that has sent an RNR NAK.
class ReceiveWaiter {
 public:
  virtual ~ReceiveWaiter() = default;
  virtual void receive_posted() noexcept = 0;

  ListHook<ReceiveWaiter> waiter_hook{this};
};

/// A queue in the application's memory, where a receive is posted with no call.
class ReceiveSource {
 public:
  /// Posts to its ReceiveQueue those that are new. It is called in the middle of the engine's work.
  virtual void fetch_receives() noexcept = 0;

 protected:
  ~ReceiveSource() = default;
};

class ReceiveQueue {
 public:
  /// Its entries follow it.
  struct Request {
    [[nodiscard]] ibv_sge* entries() noexcept { return reinterpret_cast<ibv_sge*>(this + 1); }

    std::uint64_t id;
    std::uint32_t count;
  };

  /// The slots of a queue, which are made and freed without the engine's lock.
  struct Storage {
    Storage() = default;
    Storage(const Allocator& allocator, std::uint32_t slots, std::uint32_t entries)
        : depth(slots),
          max_entries(entries),
          memory(allocator, QueueKind::receive, slots, sizeof(Request) + entries * sizeof(ibv_sge)) {}

    std::uint32_t depth = 0;
    std::uint32_t max_entries = 0;
    QueueMemory memory;
  };

  explicit ReceiveQueue(const MemoryAccess& access) noexcept : access_(access) {}

  /// Moves the receives to `storage`, and leaves the old memory there. They must fit.
  void move_to(Storage& storage) noexcept;

  /// Queues a chain, as `ibv_post_recv` does. `call` is for the log.
  int post(ibv_recv_wr* request, ibv_recv_wr** bad, const char* call) noexcept {
    for (; request != nullptr; request = request->next) {
      const auto count = static_cast<std::uint32_t>(request->num_sge);
      if (slots_in_use_ >= depth_ || count > max_entries_) [[unlikely]] {
        *bad = request;
        return explain_refusal(*request, call);
      }
      if (check_) [[unlikely]] {
        check_->on_receive(*request, static_cast<std::uint16_t>(posted_));
      }
      auto& entry = memory_.at<Request>(posted_++);
      entry.id = request->wr_id;
      entry.count = count;
      copy_entries({request->sg_list, count}, entry.entries());
      ++slots_in_use_;
      wake_waiter();
    }
    return 0;
  }

  [[nodiscard]] std::uint32_t size() const noexcept { return posted_ - taken_; }

  void set_source(ReceiveSource* source) noexcept { source_ = source; }
  /// Returns `size`, once it has all that its source has.
  std::uint32_t refill() noexcept {
    if (source_ != nullptr) source_->fetch_receives();
    return size();
  }

  [[nodiscard]] Request& front() const noexcept { return memory_.at<Request>(taken_); }
  /// That of `front`: see Completion::ticket.
  [[nodiscard]] std::uint16_t next_ticket() const noexcept { return static_cast<std::uint16_t>(taken_); }
  void drop_front() noexcept { ++taken_; }

  /// False if no receive is posted.
  bool take(Receive& receive) noexcept {
    if (size() == 0 && refill() == 0) return false;
    Request& request = front();
    receive.ticket = next_ticket();
    drop_front();
    receive.id = request.id;
    receive.slots_in_use = &slots_in_use_;
    receive.memory = access_;
    receive.entries = {request.entries(), request.count};
    return true;
  }

  /// Completes all receives as flushed. False if the CQ overran.
  bool flush(Cq& cq, std::uint32_t qp_number) noexcept;

  /// Forgets all receives. Their completions must have been purged.
  void clear() noexcept {
    if (check_) check_->on_cleared();
    slots_in_use_ = 0;
    posted_ = taken_ = first_position;
  }

  QueueMemory release_memory() noexcept { return std::move(memory_); }

  [[nodiscard]] std::uint32_t depth() const noexcept { return depth_; }
  [[nodiscard]] std::uint32_t max_entries() const noexcept { return max_entries_; }
  [[nodiscard]] const MemoryAccess& memory_access() const noexcept { return access_; }
  /// For Completion::slots_in_use.
  [[nodiscard]] std::uint32_t* slots_in_use() noexcept { return &slots_in_use_; }

  /// Null unless the engine has a checker.
  [[nodiscard]] QueueCheck* check() const noexcept { return check_.get(); }
  void set_check(std::unique_ptr<QueueCheck> check) noexcept { check_ = std::move(check); }

  void add_waiter(ReceiveWaiter& waiter) noexcept {
    waiter.waiter_hook.unlink();
    waiters_.push_back(waiter.waiter_hook);
  }
  [[nodiscard]] bool has_waiters() const noexcept { return !waiters_.empty(); }
  void wake_waiter() noexcept {
    if (has_waiters()) [[unlikely]] {
      waiters_.pop_front()->receive_posted();
    }
  }

 private:
  [[gnu::cold]] int explain_refusal(const ibv_recv_wr& request, const char* call) const noexcept;

  QueueMemory memory_;
  std::uint32_t posted_ = first_position;
  std::uint32_t taken_ = first_position;
  std::uint32_t depth_ = 0;
  std::uint32_t max_entries_ = 0;
  std::uint32_t slots_in_use_ = 0;
  MemoryAccess access_;
  List<ReceiveWaiter> waiters_;
  ReceiveSource* source_ = nullptr;
  std::unique_ptr<QueueCheck> check_;
};

}  // namespace verbsmith::soft
