// A completion queue: where the transports put their results, and a front end takes them.
#pragma once

#include "soft/engine/domain.hpp"
#include "soft/engine/engine.hpp"
#include "soft/engine/queue_index.hpp"
#include "soft/engine/queue_memory.hpp"
#include "soft/engine/shard_member.hpp"

namespace verbsmith::soft {

struct Completion {
  ibv_wc plain;
  /// As on hardware, a work queue gets its slots back when their completion is polled, not before.
  std::uint32_t* slots_in_use = nullptr;
  std::uint32_t slots = 0;
  std::uint16_t vlan = 0;
  std::uint16_t ticket = 0;  ///< for a checker: which receive it is, since ids need not differ
  ibv_wc_tm_info tag{};
  Time timestamp = 0;
};

/// A queue in the application's memory, which takes a CQ's completions as they come. Their slots are then
/// free at once. It is called in the middle of the engine's work.
class CompletionSink {
 public:
  /// False if it is full.
  virtual bool write(const Completion& completion, bool solicited) noexcept = 0;
  /// The longest message that fits within one of its entries.
  [[nodiscard]] virtual std::uint8_t room_for_messages() const noexcept { return 0; }
  /// A message that is to go within the next completion. It is good until that has been written.
  virtual void stage(Bytes /*message*/) noexcept {}
  /// How many the application has not taken yet.
  [[nodiscard]] virtual std::uint32_t unpolled() const noexcept = 0;
  /// False if the application may have taken entries that `unpolled` still counts.
  [[nodiscard]] virtual bool knows_of_polls() const noexcept { return false; }

 protected:
  ~CompletionSink() = default;
};

class Cq final : public Usable, public ShardMember, private Timer {
 public:
  struct Options {
    const Domain* parent_domain = nullptr;
    bool wants_timestamps = false;
    bool ignores_overrun = false;
    CompletionSink* sink = nullptr;
  };

  /// The entries of a CQ, which are made and freed without the engine's lock.
  class Storage {
   public:
    Storage() = default;
    /// Refuses a size that the device does not allow. Gives one less than a power of two, as most hardware
    /// does.
    Storage(const Device& device, std::int64_t wanted, const Allocator& allocator);
    /// For a CQ whose sink has `entries`.
    static Storage for_sink(const Device& device, std::int64_t entries);

   private:
    friend class Cq;

    std::uint32_t wanted_ = 0;
    std::uint32_t granted_ = 0;
    QueueMemory memory_;
  };

  /// Takes the memory out of `storage`, unless it refuses.
  Cq(Context& context, const Options& options, Storage& storage, CqListener& listener);

  /// Moves the completions to `storage`, and leaves the old memory there. Refuses if they do not fit.
  void resize(Storage& storage);

  /// Raises no more events. Returns the memory, after which the CQ can only be destroyed.
  [[nodiscard]] QueueMemory retire() noexcept;

  [[nodiscard]] std::uint32_t granted_size() const noexcept { return granted_size_; }
  /// Whether `pop` has nothing. Unlike `size`, it does not count what a sink holds.
  [[nodiscard]] bool empty() const noexcept { return pushed_ == popped_; }
  [[nodiscard]] std::uint32_t size() const noexcept {
    return sink_ != nullptr ? sink_->unpolled() : pushed_ - popped_ - holes_;
  }
  [[nodiscard]] CompletionSink* sink() const noexcept { return sink_; }
  /// Null unless the engine has a checker.
  [[nodiscard]] CqCheck* check() const noexcept { return check_.get(); }

  /// False if the queue has overrun, which is fatal to the work queue that completes.
  bool push(const Completion& completion, bool solicited = false) noexcept {
    if (is_full()) [[unlikely]] {
      return push_when_full(completion, solicited);
    }
    next_entry() = completion;
    publish(solicited || completion.plain.status != IBV_WC_SUCCESS);
    return capacity_ != 0;
  }

  [[nodiscard]] bool is_full() const noexcept { return pushed_ - popped_ >= capacity_; }

  /// `push` for the fast paths, on a queue that is not full: assign to the result, and then `publish`.
  [[nodiscard]] ibv_wc& prepare(std::uint32_t* slots_in_use, std::uint32_t slots,
                                std::uint16_t ticket = 0) noexcept {
    // By parts, since the compiler clears a whole Completion with a slow string instruction.
    Completion& entry = next_entry();
    entry.slots_in_use = slots_in_use;
    entry.slots = slots;
    entry.vlan = 0;
    entry.ticket = ticket;
    entry.tag = {};
    entry.timestamp = 0;
    return entry.plain;
  }
  void publish(bool solicited) noexcept {
    if (!only_stores_ || armed_ != Armed::no) [[unlikely]] {
      return publish_and_notify(solicited);
    }
    ++pushed_;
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
        discard(entry);
      } else {
        memory_.at<Completion>(kept++) = entry;
      }
    }
    pushed_ = kept;
    holes_ = 0;
    index_.restart(popped_);
  }

  /// Asks for one call of CqListener::on_completion.
  void arm(bool solicited_only) noexcept {
    armed_ = solicited_only && armed_ != Armed::any ? Armed::solicited : Armed::any;
  }
  [[nodiscard]] bool is_armed() const noexcept { return armed_ != Armed::no; }
  void disarm() noexcept;
  /// Acts as if a completion had just come, for one that was in the sink when the CQ was armed.
  void notify(bool solicited) noexcept;

  /// Delays an event until there are `count` completions, or `period_us` has passed since the first.
  void moderate(std::uint32_t count, std::uint32_t period_us);

  /// For the start of a poll.
  void note_poll(bool finds_none) noexcept { was_found_empty_ = finds_none; }
  /// True if it has completions, though the latest poll found none.
  [[nodiscard]] bool has_unseen_completions() const noexcept { return was_found_empty_ && size() != 0; }

  [[nodiscard]] const Device& device() const noexcept { return device_; }
  [[nodiscard]] bool has_overrun() const noexcept { return has_overrun_; }
  [[nodiscard]] std::uint32_t handle() const noexcept { return handle_; }

 private:
  enum class Armed : std::uint8_t { no, solicited, any };

  /// In place of the QP number of a purged completion. The oldest entry is never a hole.
  static constexpr std::uint32_t hole = ~0U;

  static void release_slots(const Completion& completion) noexcept {
    if (completion.slots_in_use != nullptr) *completion.slots_in_use -= completion.slots;
  }

  void discard(const Completion& completion) const noexcept {
    if (check_) check_->on_lost(completion);
    release_slots(completion);
  }
  [[nodiscard]] Completion& next_entry() const noexcept { return memory_.at<Completion>(pushed_); }
  void publish_and_notify(bool solicited) noexcept;
  void skip_holes() noexcept;
  void close_holes() noexcept;
  bool push_when_full(const Completion& completion, bool solicited) noexcept;
  void overrun() noexcept;
  void raise_event() noexcept;
  std::optional<Time> on_tick(Time now) noexcept override;

  QueueMemory memory_;
  std::uint32_t capacity_ = 0;  ///< 0 after an overrun, which no later completion may hide
  std::uint32_t holes_ = 0;
  std::uint64_t pushed_ = 0;
  std::uint64_t popped_ = 0;
  Armed armed_ = Armed::no;
  bool only_stores_;  ///< it has no timestamps, no sink and no check
  bool wants_timestamps_;
  bool ignores_overrun_;
  bool has_overrun_ = false;
  bool was_found_empty_ = false;
  std::uint32_t granted_size_ = 0;
  std::uint32_t moderation_count_ = 0;
  std::uint32_t unannounced_ = 0;  ///< completions that moderation has raised no event for
  Time moderation_period_ = 0;
  Time event_deadline_ = 0;
  QueueIndex<std::uint32_t> index_;

  Device& device_;
  CqListener& listener_;
  CompletionSink* sink_ = nullptr;
  std::unique_ptr<CqCheck> check_;
  Quota quota_;
  DomainUse parent_domain_;
  std::uint32_t handle_ = device_.engine().new_handle();
  ListHook<Cq> engine_hook_{this, device_.engine().cqs()};
};

}  // namespace verbsmith::soft
