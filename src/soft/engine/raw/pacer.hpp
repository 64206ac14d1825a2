// Keeps a QP within its rate limit.
#pragma once

#include <algorithm>

#include "soft/engine/queue_pair.hpp"

namespace verbsmith::soft {

class Pacer final : private Timer {
 public:
  explicit Pacer(Qp& qp) noexcept : qp_(qp) {}

  /// False if the next frame must wait. The QP's `transmit` is called when it may go.
  [[nodiscard]] bool admit() noexcept {
    if (qp_.attributes().rate_limit == 0) [[likely]] {
      return true;
    }
    const Time now = qp_.engine().now();
    // A tick comes late, and the frames that waited for it may catch up. An idle QP saves up one burst.
    const Time credit = std::max(time_for(qp_.max_burst_size()), is_catching_up_ ? longest_tick : 0);
    next_frame_ = std::max(next_frame_, now - credit);
    if (next_frame_ <= now) return true;
    qp_.scheduler().start_timer(*this);
    return false;
  }

  void note_sent(std::size_t bytes) noexcept {
    if (qp_.attributes().rate_limit == 0) return;
    next_frame_ += time_for(bytes);
  }

 private:
  static constexpr Time longest_tick = 32 * millisecond;

  /// The limit is in kilobits a second.
  [[nodiscard]] Time time_for(std::size_t bytes) const noexcept {
    return static_cast<Time>(bytes) * 8 * millisecond / qp_.attributes().rate_limit;
  }

  std::optional<Time> on_tick(Time now) noexcept override {
    if (now < next_frame_) return next_frame_;
    is_catching_up_ = true;
    qp_.scheduler().transmit_now(qp_);
    is_catching_up_ = false;
    return std::nullopt;
  }

  Qp& qp_;
  Time next_frame_ = 0;
  bool is_catching_up_ = false;
};

}  // namespace verbsmith::soft
