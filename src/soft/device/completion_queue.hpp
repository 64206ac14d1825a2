// Completion queues, and the channels on which they announce completions.
#pragma once

#include "soft/device/domain.hpp"
#include "soft/device/queue_index.hpp"

namespace verbsmith::soft {

struct Completion {
  ibv_wc plain;
  /// As on hardware, a work queue gets its slots back when their completion is polled, not before.
  std::uint32_t* slots_in_use = nullptr;
  std::uint32_t slots = 0;
  std::uint16_t vlan = 0;
  ibv_wc_tm_info tag{};
  Time timestamp = 0;
};

struct Channel : ibv_comp_channel {
  explicit Channel(std::shared_ptr<Context> context) : ibv_comp_channel{}, owner(std::move(context)) {}

  std::shared_ptr<Context> owner;
  EventQueue events;
  int& users = refcnt;
};

class Cq final : public ibv_cq_ex, public EventSource, private Timer {
 public:
  Cq() noexcept : ibv_cq_ex{} {}

  static Cq& of(ibv_cq_ex* cq) noexcept { return *static_cast<Cq*>(cq); }
  static Cq& of(ibv_cq* cq) noexcept { return of(reinterpret_cast<ibv_cq_ex*>(cq)); }
  [[nodiscard]] ibv_cq* handle_for_user() noexcept { return ibv_cq_ex_to_cq(this); }

  /// The entries that a request for `wanted` gets: one less than a power of two, as on most hardware.
  static std::uint32_t granted_size(std::uint32_t wanted, const ibv_device_attr& limits) noexcept;

  /// Moves the completions to `memory`, and leaves the old memory there. They must fit.
  void move_to(QueueMemory& memory, std::uint32_t capacity) noexcept;

  [[nodiscard]] bool empty() const noexcept { return pushed_ == popped_; }
  [[nodiscard]] std::uint32_t size() const noexcept { return pushed_ - popped_ - holes_; }

  /// False if the queue has overrun, which is fatal to the work queue that completes.
  bool push(const Completion& completion, bool solicited = false) noexcept {
    if (is_full()) [[unlikely]] {
      return push_when_full(completion, solicited);
    }
    next_entry() = completion;
    publish(solicited || completion.plain.status != IBV_WC_SUCCESS);
    return true;
  }

  /// The steps of `push`, for a completion that is built in place.
  [[nodiscard]] bool is_full() const noexcept { return pushed_ - popped_ >= capacity_; }
  [[nodiscard]] Completion& next_entry() const noexcept { return memory_.at<Completion>(pushed_); }
  void publish(bool solicited) noexcept {
    if (wants_timestamps) next_entry().timestamp = read_clock();
    ++pushed_;
    if (armed_ != Armed::no) notify(solicited);
  }

  /// The queue must not be empty. The result is good until the next push.
  const Completion& pop() noexcept {
    const auto& entry = memory_.at<Completion>(popped_++);
    release_slots(entry);
    if (holes_ != 0) [[unlikely]] {
      skip_holes();
    }
    return entry;
  }

  /// Removes the completions of a QP or a WQ, as hardware does for a queue that is reset.
  void purge(std::uint32_t qp_number) noexcept;

  /// The same for all for which `matches` holds. It takes as long as the CQ is.
  template <typename Matches>
  void purge_if(Matches matches) noexcept {
    std::uint64_t kept = popped_;
    for (std::uint64_t position = popped_; position != pushed_; ++position) {
      const auto& entry = memory_.at<Completion>(position);
      if (entry.plain.qp_num == hole) continue;
      if (matches(entry)) {
        release_slots(entry);
      } else {
        memory_.at<Completion>(kept++) = entry;
      }
    }
    pushed_ = kept;
    holes_ = 0;
    index_.restart(popped_);
  }

  void arm(bool solicited_only) noexcept {
    if (armed_ == Armed::no) Node::get().count_armed(1);
    armed_ = solicited_only && armed_ != Armed::any ? Armed::solicited : Armed::any;
  }

  /// Holds an event back until there are `count` completions, or `period` has passed since the first.
  void moderate(std::uint32_t count, Time period) noexcept {
    moderation_count_ = period == 0 ? 0 : count;
    moderation_period_ = period;
  }

  /// Withdraws the events that nobody has taken, and raises no more.
  void stop_events() noexcept;

  QueueMemory release_memory() noexcept { return std::move(memory_); }

  std::shared_ptr<Context> owner;
  Use<Channel*> event_channel;
  DomainUse parent_domain;
  Allocator allocator;
  Quota quota;
  unsigned users = 0;
  bool wants_timestamps = false;
  bool ignores_overrun = false;
  bool was_found_empty = false;  ///< by the latest poll

  // For the extended interface.
  BatchLock batch;
  Completion current{};

 private:
  enum class Armed : std::uint8_t { no, solicited, any };

  /// In place of the QP number of a purged completion. The oldest entry is never a hole.
  static constexpr std::uint32_t hole = ~0U;

  static void release_slots(const Completion& completion) noexcept {
    if (completion.slots_in_use != nullptr) *completion.slots_in_use -= completion.slots;
  }

  void skip_holes() noexcept;
  void close_holes() noexcept;
  bool push_when_full(const Completion& completion, bool solicited) noexcept;
  void notify(bool solicited) noexcept;
  void disarm() noexcept;
  void raise_event() noexcept;
  std::optional<Time> on_tick(Time now) noexcept override;

  QueueMemory memory_;
  std::uint32_t capacity_ = 0;  ///< 0 after an overrun, which no later completion may hide
  std::uint32_t holes_ = 0;
  std::uint64_t pushed_ = 0;
  std::uint64_t popped_ = 0;
  Armed armed_ = Armed::no;
  bool has_overrun_ = false;
  std::uint32_t moderation_count_ = 0;
  std::uint32_t held_back_ = 0;
  Time moderation_period_ = 0;
  Time event_deadline_ = 0;
  QueueIndex<std::uint32_t> index_;
};

}  // namespace verbsmith::soft
