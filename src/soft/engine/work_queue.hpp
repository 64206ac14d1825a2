// The work queues and indirection tables of receive-side scaling.
#pragma once

#include "soft/engine/receive_queue.hpp"

namespace verbsmith::soft {

class Wq final : public Usable {
 public:
  /// Refuses flags or a size that the device does not have. Needs no lock.
  static ReceiveQueue::Storage allocate(const Device& device, std::uint32_t depth, std::uint32_t max_entries,
                                        const Allocator& allocator);

  /// Takes the memory out of `storage`, unless it refuses. `flags` are ibv_wq_flags.
  Wq(Context& context, const Domain& domain, Cq& cq, std::uint32_t flags, ReceiveQueue::Storage& storage,
     EventListener& listener);
  Wq(const Wq&) = delete;
  Wq& operator=(const Wq&) = delete;
  ~Wq() { device_.engine().work_queues().remove(number_, *this); }

  void modify(const ibv_wq_attr& wanted);

  /// As `ibv_post_wq_recv`.
  int post(ibv_recv_wr* request, ibv_recv_wr** bad) noexcept;

  /// Removes its completions, and returns its memory.
  [[nodiscard]] QueueMemory retire() noexcept;

  /// False if it is not ready, or has no receive.
  bool take(Receive& receive) noexcept { return state_ == IBV_WQS_RDY && queue_.take(receive); }
  /// A failed completion fails the queue.
  void complete(const Completion& completion) noexcept;

  [[nodiscard]] ReceiveQueue& queue() noexcept { return queue_; }
  [[nodiscard]] std::uint32_t number() const noexcept { return number_; }
  [[nodiscard]] ibv_wq_state state() const noexcept { return state_; }
  [[nodiscard]] bool strips_vlan() const noexcept { return strips_vlan_; }

 private:
  void check_flags(std::uint32_t flags) const;
  void discard_work() noexcept;

  ReceiveQueue queue_;
  Use<Cq*> cq_;
  std::uint32_t number_ = 0;
  ibv_wq_state state_ = IBV_WQS_RESET;
  bool strips_vlan_;
  Device& device_;
  EventListener& listener_;
  Quota quota_;
  DomainUse domain_;
};

class IndirectionTable : public Usable {
 public:
  /// Refuses a table of this many entries, as a power of two, that the device does not have.
  static void check_size(const Device& device, std::uint32_t log_size);

  IndirectionTable(Device& device, std::span<Wq* const> queues)
      : quota_(device.claim(Device::Resource::indirection_table)) {
    for (Wq* queue : queues) queues_.emplace_back(queue);
  }

  [[nodiscard]] Wq& queue_for(std::uint32_t hash) const noexcept { return *queues_[hash % queues_.size()]; }

 private:
  Quota quota_;
  std::vector<Use<Wq*>> queues_;
};

}  // namespace verbsmith::soft
