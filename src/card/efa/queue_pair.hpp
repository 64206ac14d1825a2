// A UD or SRD QP, with its two rings in the card's memory.
#pragma once

#include "card/efa/ring.hpp"
#include "card/efa/session.hpp"

namespace verbsmith::card::efa {

class QueuePair final : public CardQp, private ReceiveSource, private Reorderer::Outlet {
 public:
  struct Layout {
    std::size_t send_size = 0;  ///< of an entry
    std::uint32_t receive_buffers = 0;
  };

  QueuePair(EfaSession& session, const QpRequest& request, const Layout& layout);
  ~QueuePair() override { retire(); }

  [[nodiscard]] const Ring& send_ring() const noexcept { return sends_; }
  [[nodiscard]] const Ring& receive_ring() const noexcept { return receives_; }

  bool take_sends() noexcept override;
  bool take_receives() noexcept override;

  [[nodiscard]] std::uint32_t first_number() const noexcept override;
  void modify(const ibv_qp_attr& wanted, int mask, Command& command) override;
  [[nodiscard]] ibv_qp_attr query() const noexcept override;

 private:
  void on_event(ibv_event_type event) noexcept override;
  void fetch_receives() noexcept override { fetch(); }
  void enqueue(const Send& send, const Route& route) noexcept override;
  void start_sending() noexcept override;

  [[nodiscard]] ReceiveQueue& receive_queue() noexcept { return srq_ ? srq_->queue() : qp().receives(); }
  bool fetch() noexcept;
  void take_receive(const PostedReceive& receive) noexcept;
  void take_send(Send send) noexcept;
  void flush_receives() noexcept;

  EfaSession& driver_;
  ibv_qp_cap capacity_;
  Ring sends_;
  Ring receives_;
  std::uint16_t fetched_sends_ = 0;
  std::uint16_t fetched_buffers_ = 0;
  /// For SRD: all senders' connections take their receives from it.
  std::optional<Srq> srq_;
  std::unique_ptr<Reorderer> reorderer_;
};

}  // namespace verbsmith::card::efa
