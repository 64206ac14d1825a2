// A CQ under strict mode: where requests end, and where completions are held back.
#pragma once

#include "soft/engine/completion_queue.hpp"
#include "soft/strict/tracker.hpp"

namespace verbsmith::soft::strict {

/// Its members need the engine's lock, unless they say otherwise.
class CheckedCq final : public CqCheck {
 public:
  CheckedCq(Tracker& tracker, Cq& cq, std::uint64_t number) noexcept
      : tracker_(tracker), cq_(cq), dice_(tracker.seed, number) {}
  CheckedCq(const CheckedCq&) = delete;
  CheckedCq& operator=(const CheckedCq&) = delete;
  ~CheckedCq() override;

  /// The CQ must have a check.
  static CheckedCq& of(const Cq& cq) noexcept { return static_cast<CheckedCq&>(*cq.check()); }

  void on_pushed(Completion& completion) noexcept override;
  void on_lost(const Completion& completion) noexcept override;

  /// For the soft device, in place of Cq::pop. Returns how many completions the program gets.
  int poll(std::span<ibv_wc> completions) noexcept;
  /// The same for one. Null if there is none to see.
  const Completion* poll_one() noexcept;

  /// For a card, before its provider polls: the `wanted` oldest completions count as polled, as does what
  /// comes until `end_providers_poll`. False if the program is to find nothing, and the provider must not be
  /// called.
  [[nodiscard]] bool begin_providers_poll(std::uint32_t wanted) noexcept;
  /// Needs no lock.
  void end_providers_poll(std::span<ibv_wc> completions = {}) noexcept;

  /// Fills the undefined fields of a failed completion that a provider gives. Needs no lock.
  void spoil(ibv_wc& completion) const noexcept;

  /// Call it when the CQ is armed. True if a completion that a poll was denied must now raise the event.
  bool stop_holding_back() noexcept;

  /// Of the requests whose completions await a poll.
  [[nodiscard]] List<Entry>& entries() noexcept { return entries_; }
  // NOLINTNEXTLINE(readability-container-size-empty): `empty` does not count what lies in a card's ring
  [[nodiscard]] bool has_completions() const noexcept { return cq_.size() != 0; }
  /// A program may read a card's CQ with no call.
  [[nodiscard]] bool may_have_been_polled(const Entry& entry) const noexcept;

  /// The thread that is between `ibv_start_poll` and `ibv_end_poll`. Needs no lock.
  std::atomic<const void*> poller = nullptr;
  /// So libmlx5 would hold no lock during a poll.
  bool is_single_threaded = false;

 private:
  /// One completion that is not to be seen yet, and so hides those behind it.
  struct Hold {
    std::uint32_t polls = 0;  ///< 0 if there is none
    std::uint32_t completions_ahead = 0;
    std::uint32_t revelations = 0;
    std::uint32_t polled_elsewhere = 0;
    bool has_denied = false;
    Time deadline = 0;
  };

  void take_entries(const Completion& completion) noexcept;
  void note_small_message(Entry& entry, Qp& qp, std::uint32_t size) noexcept;
  void consider_holding() noexcept;
  bool holds_back() noexcept;
  void count_poll() noexcept {
    ++polled_;
    ++tracker_.completions_polled;
  }
  [[nodiscard]] std::uint32_t polled_elsewhere() const noexcept {
    return tracker_.completions_polled - polled_;
  }
  const Completion* pop() noexcept;

  Tracker& tracker_;
  Cq& cq_;
  Dice dice_;
  Hold hold_;
  std::uint64_t pushed_ = 0;
  std::uint32_t polled_ = 0;
  std::atomic<int> providers_polls_ = 0;
  List<Entry> entries_;
  ListHook<CheckedCq> tracker_hook_{this, tracker_.cqs};
};

}  // namespace verbsmith::soft::strict
