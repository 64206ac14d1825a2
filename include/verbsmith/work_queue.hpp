// Receive queues without a queue pair, and the tables that spread frames over them (RSS).
#pragma once

#include <cstdint>
#include <span>

#include "verbsmith/completion_queue.hpp"
#include "verbsmith/work_request.hpp"

namespace verbsmith {

struct WorkQueueOptions {
  CompletionQueue cq{};
  std::uint32_t max_wr = 256;
  std::uint32_t max_sge = 1;
  WorkQueueFlags flags = WorkQueueFlags::none;
  void* user_context = nullptr;
};

class WorkQueue : public Handle<WorkQueue, ibv_wq> {
 public:
  using Handle::Handle;

  [[nodiscard]] ProtectionDomain pd() const;
  [[nodiscard]] CompletionQueue cq() const;
  [[nodiscard]] std::uint32_t number() const { return checked()->wq_num; }
  [[nodiscard]] WorkQueueState state() const { return static_cast<WorkQueueState>(checked()->state); }

  /// A new queue is in `reset`, and receives once it is `ready`.
  void move_to(WorkQueueState state) const;
  void modify(ibv_wq_attr attributes) const;

  void post_recv(Slices local, std::uint64_t id = 0) const { post(detail::receive_request(local, id)); }
  void post(const ibv_recv_wr& first) const {
    detail::release_cq_lock_for_post();
    ibv_recv_wr* refused;
    const int result = ibv_post_wq_recv(checked(), const_cast<ibv_recv_wr*>(&first), &refused);
    if (result != 0) fail(result, first, refused);
  }

 private:
  [[noreturn, gnu::cold]] void fail(int result, const ibv_recv_wr& first, const ibv_recv_wr* refused) const;
};

class IndirectionTable : public Handle<IndirectionTable, ibv_rwq_ind_table> {
 public:
  using Handle::Handle;

  [[nodiscard]] Context context() const;

  /// A raw packet QP that only receives: the Toeplitz hash of a frame's `fields` picks its queue.
  [[nodiscard]] QueuePair create_qp(const ProtectionDomain& pd, HashFields fields,
                                    std::span<const std::uint8_t> key) const;
};

}  // namespace verbsmith
