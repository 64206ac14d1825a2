// How long an idle poller waits for its peer to go on by itself, once a write has come from there.
//
// Programs that exchange writes poll only for their own write's completion, and then watch their memory. They
// stay fast while each ACK is piggybacked on the reply, since then one poll takes in both. An ACK that is
// fetched alone leaves the reply to the helper thread, and a needless doorbell interrupts the peer. Either
// takes so long that the other side loses its patience too, and so on for hundreds of rounds.
#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "soft/time.hpp"

namespace verbsmith::soft {

/// It counts in the poller's checks on its peers.
class Patience {
 public:
  /// Outlasts a page fault or an interrupt of the peer's.
  static constexpr unsigned checks_before_ringing = 16;
  /// Outlasts the waking of the peer's helper.
  static constexpr unsigned checks_before_taking_ack = 64;

  void note_packet(bool is_write) noexcept { checks_ = is_write ? 0 : checks_before_taking_ack; }
  void note_doorbell(Time now) noexcept { last_doorbell_ = now; }

  /// Call it once at each check. A program that sends no reply only loses by this wait, so each one in a row
  /// that runs out doubles the number of waits that are skipped.
  [[nodiscard]] bool leaves_ack(bool is_ack_delayed) noexcept {
    if (checks_ == checks_before_taking_ack || (checks_ == 0 && !begin_waiting())) return false;
    if (++checks_ != checks_before_taking_ack) return true;
    is_waiting_ = false;
    if (is_ack_delayed)
      waits_to_skip_ = std::exchange(next_skip_, std::min(2 * next_skip_ + 1, longest_skip));
    return false;
  }

  /// Not for a peer that needs its doorbell in each round.
  [[nodiscard]] bool holds_doorbell(Time now) const noexcept {
    return checks_ < checks_before_ringing && now - last_doorbell_ > longest_round;
  }

 private:
  static constexpr unsigned longest_skip = 255;
  static constexpr Time longest_round = 100 * microsecond;

  bool begin_waiting() noexcept {
    if (is_waiting_) next_skip_ = 0;  // a packet has ended the wait before
    is_waiting_ = waits_to_skip_ == 0;
    if (is_waiting_) return true;
    --waits_to_skip_;
    checks_ = checks_before_taking_ack;
    return false;
  }

  unsigned checks_ = checks_before_taking_ack;  ///< since the write
  bool is_waiting_ = false;
  unsigned waits_to_skip_ = 0;
  unsigned next_skip_ = 0;
  Time last_doorbell_ = 0;
};

}  // namespace verbsmith::soft
