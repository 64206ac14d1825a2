// Writes completions into a ring in the card's memory.
#pragma once

#include "card/efa/ring.hpp"
#include "card/efa/session.hpp"

namespace verbsmith::card::efa {

class CompletionQueue final : public CardCq {
 public:
  CompletionQueue(EfaSession& session, const CqRequest& request, std::size_t entry_size, bool reports_gids);

  [[nodiscard]] const Ring& ring() const noexcept { return ring_; }

  bool look() noexcept override;
  void take_arming() noexcept override;
  void before_poll() noexcept override;
  void on_poll_denied() noexcept override { produced_at_poll_ = drained_; }

 private:
  bool write(const Completion& completion, bool solicited) noexcept override;
  [[nodiscard]] std::uint32_t unpolled() const noexcept override;

  void describe_receive(CompletionEntry& entry, const ibv_wc& completion, const Qp& qp) const noexcept;
  void publish(const CompletionEntry& entry) noexcept;

  EfaSession& driver_;
  Ring ring_;
  bool reports_gids_;
  bool has_warned_ = false;
  std::uint32_t produced_ = 0;
  // What tells how far the program has polled, where its doorbell does not.
  std::uint32_t drained_ = 0;
  std::uint32_t produced_at_poll_ = 0;
  std::uint16_t rung_at_poll_ = 0;
};

}  // namespace verbsmith::card::efa
