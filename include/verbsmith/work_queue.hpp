// Receive queues without a queue pair, and the tables that spread frames over them (RSS).
#pragma once

#include <cstdint>
#include <span>

#include "verbsmith/completion_queue.hpp"
#include "verbsmith/work_request.hpp"

namespace verbsmith {

/// For `ProtectionDomain::create_work_queue`.
/// Man: ibv_create_wq(3).
struct WorkQueueOptions {
  CompletionQueue cq{};                         ///< gets its completions; required
  std::uint32_t max_wr = 256;                   ///< receives that it holds
  std::uint32_t max_sge = 1;                    ///< slices in one receive
  WorkQueueFlags flags = WorkQueueFlags::none;  ///< its offloads
  void* user_context = nullptr;                 ///< stored in `wq_context`, which the library never reads
};

/// A receive queue for an IndirectionTable. `ProtectionDomain::create_work_queue` makes it.
/// Threads: any, but one at a time in a thread domain.
/// Man: ibv_create_wq(3).
class WorkQueue : public Handle<WorkQueue, ibv_wq> {
 public:
  using Handle::Handle;

  /// The PD that it was created in.
  [[nodiscard]] ProtectionDomain pd() const;
  /// The CQ that gets its completions.
  [[nodiscard]] CompletionQueue cq() const;
  /// The device's number for the queue.
  [[nodiscard]] std::uint32_t number() const { return checked()->wq_num; }
  /// The state that was last set. It does not ask the device.
  /// Threads: any, while no other modifies the queue.
  [[nodiscard]] WorkQueueState state() const { return static_cast<WorkQueueState>(checked()->state); }

  /// Changes its state. A new queue is in `reset`, and receives once it is `ready`.
  /// Threads: one at a time.
  /// Man: ibv_modify_wq(3).
  void move_to(WorkQueueState state) const;
  /// Changes its state or its flags, as `attr_mask` says.
  /// Threads: one at a time.
  /// Man: ibv_modify_wq(3).
  void modify(ibv_wq_attr attributes) const;

  /// Posts one receive.
  /// Throws: PostError if the device refuses it, with ENOMEM for a full queue.
  /// Man: ibv_post_recv(3).
  void post_recv(Slices local, std::uint64_t id = 0) const { post(detail::receive_request(local, id)); }
  /// Posts a chain of receives. If one is refused, those before it stay posted.
  /// Throws: PostError, with the position of that request.
  /// Man: ibv_post_recv(3).
  void post(const ibv_recv_wr& first) const {
    ibv_recv_wr* refused;
    const int result = hand_over(first, refused);
    if (result != 0) fail(result, first, refused);
  }
  /// Like `post_recv`, but returns false if the queue is full.
  /// Throws: PostError if the device refuses it for another reason.
  /// Man: ibv_post_recv(3).
  [[nodiscard]] bool try_post_recv(Slices local, std::uint64_t id = 0) const {
    return try_post(detail::receive_request(local, id)).all;
  }
  /// Posts as many of a chain of receives as the queue has room for.
  /// Throws: PostError if the device refuses one for another reason.
  /// Man: ibv_post_recv(3).
  Posted try_post(const ibv_recv_wr& first) const {
    ibv_recv_wr* refused;
    const int result = hand_over(first, refused);
    return result == 0 ? detail::all_of_chain(first) : stop_if_full(result, first, refused);
  }

 private:
  int hand_over(const ibv_recv_wr& first, ibv_recv_wr*& refused) const {
    detail::release_cq_lock_for_post();
    return ibv_post_wq_recv(checked(), const_cast<ibv_recv_wr*>(&first), &refused);
  }
  /// Throws unless the queue was merely full.
  Posted stop_if_full(int result, const ibv_recv_wr& first, const ibv_recv_wr* refused) const;
  [[noreturn, gnu::cold]] void fail(int result, const ibv_recv_wr& first, const ibv_recv_wr* refused) const;
};

/// The work queues over which RSS spreads frames. `Context::create_indirection_table` makes it.
/// Man: ibv_create_rwq_ind_table(3).
class IndirectionTable : public Handle<IndirectionTable, ibv_rwq_ind_table> {
 public:
  using Handle::Handle;

  /// The context that created it.
  [[nodiscard]] Context context() const;

  /// A raw packet QP that only receives: the Toeplitz hash of a frame's `fields` picks its queue.
  /// Throws: EINVAL if `key` has more than 255 bytes, or `pd` is of another context.
  /// Man: ibv_create_qp_ex(3).
  [[nodiscard]] QueuePair create_qp(const ProtectionDomain& pd, HashFields fields,
                                    std::span<const std::uint8_t> key) const;
};

}  // namespace verbsmith
