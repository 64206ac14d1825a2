// Receive queues that are objects of their own: SRQs, and the work queues of RSS.
#pragma once

#include <optional>

#include "soft/device/tag_list.hpp"

namespace verbsmith::soft {

struct Srq final : ibv_srq, EventSource {
  Srq() noexcept : ibv_srq{} {}

  static Srq& of(ibv_srq* srq) noexcept { return *static_cast<Srq*>(srq); }

  /// The XRC SRQs of this process.
  static NumberTable<Srq>& numbers() noexcept {
    static auto& table = *new NumberTable<Srq>;  // NOLINT(bugprone-unhandled-exception-at-new)
    return table;
  }

  /// Takes a receive, and raises the limit event if that was the one.
  bool take(Receive& receive) noexcept {
    if (!queue.take(receive)) return false;
    if (queue.size() < limit) [[unlikely]] {
      limit = 0;
      owner->events.push(*this, {.element = {.srq = this}, .event_type = IBV_EVENT_SRQ_LIMIT_REACHED});
    }
    return true;
  }

  std::shared_ptr<Context> owner;
  DomainUse domain;
  Allocator allocator;
  Quota quota;
  unsigned users = 0;
  ReceiveQueue queue;
  std::uint32_t limit = 0;
  Use<Cq*> cq;      ///< of an XRC or tag-matching SRQ
  Use<Xrcd*> xrcd;  ///< of an XRC SRQ
  std::uint32_t number = 0;
  std::optional<TagList> tags;
};

struct Wq final : ibv_wq, EventSource {
  Wq() noexcept : ibv_wq{} {}

  static Wq& of(ibv_wq* wq) noexcept { return *static_cast<Wq*>(wq); }

  /// For a fault of the queue's own; its receives are flushed.
  void fail() noexcept {
    current_state = IBV_WQS_ERR;
    queue.flush(*completions, wq_num);
    owner->events.push(*this, {.element = {.wq = this}, .event_type = IBV_EVENT_WQ_FATAL});
  }

  std::shared_ptr<Context> owner;
  DomainUse domain;
  Use<Cq*> completions;
  Quota quota;
  unsigned users = 0;
  ReceiveQueue queue;
  ibv_wq_state current_state = IBV_WQS_RESET;
  bool strips_vlan = false;
};

struct IndirectionTable : ibv_rwq_ind_table {
  std::shared_ptr<Context> owner;
  Quota quota;
  unsigned users = 0;
  std::vector<Use<Wq*>> queues;
};

}  // namespace verbsmith::soft
