// Posted receives: the queue of a QP, of an SRQ or of a work queue.
#pragma once

#include "soft/device/completion_queue.hpp"
#include "soft/device/scatter_list.hpp"

namespace verbsmith::soft {

inline constexpr std::uint32_t max_entries_a_request = 32;

/// A receive that has left its queue, and is being filled.
struct Receive {
  [[nodiscard]] std::span<const ibv_sge> entries() const noexcept { return std::span(list).first(count); }
  [[nodiscard]] std::uint64_t capacity() const noexcept { return total_length(entries()); }

  [[nodiscard]] bool fill(std::uint32_t offset, Bytes data, Loan* loan = nullptr) const noexcept {
    return ScatterList(entries(), protection).scatter(offset, data, loan);
  }

  /// Its completion, with all but the outcome still to be set.
  [[nodiscard]] Completion completion(ibv_wc_status status, std::uint32_t qp_number) const noexcept {
    return {.plain = {.wr_id = id, .status = status, .opcode = IBV_WC_RECV, .qp_num = qp_number},
            .slots_in_use = slots_in_use,
            .slots = 1};
  }

  std::uint64_t id;
  std::uint32_t* slots_in_use;
  std::uint32_t protection;
  std::uint32_t count;
  std::array<ibv_sge, max_entries_a_request> list;
};

/// A responder that had to refuse a message for want of a receive.
class ReceiveWaiter {
 public:
  virtual ~ReceiveWaiter() = default;
  virtual void receive_posted() noexcept = 0;

  ListHook<ReceiveWaiter> waiter_hook{this};
};

class ReceiveQueue {
 public:
  /// Its entries follow it.
  struct Request {
    [[nodiscard]] ibv_sge* entries() noexcept { return reinterpret_cast<ibv_sge*>(this + 1); }

    std::uint64_t id;
    std::uint32_t count;
  };

  /// Without the node's lock.
  static QueueMemory allocate(const Allocator& allocator, std::uint32_t depth, std::uint32_t max_entries) {
    return {allocator, QueueKind::receive, depth, sizeof(Request) + max_entries * sizeof(ibv_sge)};
  }

  /// Moves the receives to `memory`, and leaves the old memory there. They must fit.
  void move_to(QueueMemory& memory, std::uint32_t new_depth) noexcept;

  /// Queues a chain, as `ibv_post_recv` does. `call` is for the log.
  int post(ibv_recv_wr* request, ibv_recv_wr** bad, const char* call) noexcept {
    for (; request != nullptr; request = request->next) {
      const auto count = static_cast<std::uint32_t>(request->num_sge);
      if (slots_in_use >= depth || count > max_entries) [[unlikely]] {
        *bad = request;
        return explain_refusal(*request, call);
      }
      auto& entry = memory_.at<Request>(posted_++);
      entry.id = request->wr_id;
      entry.count = count;
      copy_entries({request->sg_list, count}, entry.entries());
      ++slots_in_use;
      if (ReceiveWaiter* waiter = waiters.pop_front()) waiter->receive_posted();
    }
    return 0;
  }

  [[nodiscard]] std::uint32_t size() const noexcept { return posted_ - taken_; }

  [[nodiscard]] Request& front() const noexcept { return memory_.at<Request>(taken_); }
  void drop_front() noexcept { ++taken_; }

  /// False if no receive is posted.
  bool take(Receive& receive) noexcept {
    if (size() == 0) return false;
    Request& request = front();
    drop_front();
    receive.id = request.id;
    receive.slots_in_use = &slots_in_use;
    receive.protection = protection;
    receive.count = request.count;
    copy_entries({request.entries(), request.count}, receive.list.data());
    return true;
  }

  /// Completes all receives as flushed. False if the CQ overran.
  bool flush(Cq& cq, std::uint32_t qp_number) noexcept;

  /// Forgets all receives. Their completions must have been purged.
  void clear() noexcept { slots_in_use = posted_ = taken_ = 0; }

  QueueMemory release_memory() noexcept { return std::move(memory_); }

  std::uint32_t depth = 0;
  std::uint32_t max_entries = 0;
  std::uint32_t protection = 0;
  std::uint32_t slots_in_use = 0;
  List<ReceiveWaiter> waiters;

 private:
  [[gnu::cold]] int explain_refusal(const ibv_recv_wr& request, const char* call) const noexcept;

  QueueMemory memory_;
  std::uint32_t posted_ = 0;
  std::uint32_t taken_ = 0;
};

}  // namespace verbsmith::soft
