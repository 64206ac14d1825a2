// Whether a poller leaves an ACK that its peer delays, so that it comes piggybacked on the peer's next write.
//
// Programs that exchange writes poll only for their own write's completion, and then watch their memory. If
// the ACK comes alone, the reply finds nobody polling and has to wake the helper thread. That takes so long
// that the other side takes its ACK alone too, and so on for hundreds of rounds.
#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

namespace verbsmith::soft {

class ReplyWait {
 public:
  /// Counted in checks of an idle poller: several times what waking the peer's helper takes.
  static constexpr std::uint8_t longest = 64;

  void note_packet(bool is_write) noexcept { checks_left_ = is_write ? longest : 0; }

  /// Call it at each check. A wait in vain only delays a completion, so each in a row doubles the number of
  /// waits that are skipped.
  [[nodiscard]] bool goes_on(bool is_ack_delayed) noexcept {
    if (checks_left_ == 0) return false;
    if (checks_left_ == longest && !begin()) return false;
    if (--checks_left_ != 0) return true;
    is_waiting_ = false;
    if (is_ack_delayed) waits_to_skip_ = std::exchange(next_skip_, std::min(2 * next_skip_ + 1, longest_skip));
    return false;
  }

 private:
  static constexpr unsigned longest_skip = 255;

  bool begin() noexcept {
    if (is_waiting_) next_skip_ = 0;  // the wait before was cut short by a packet
    is_waiting_ = waits_to_skip_ == 0;
    if (is_waiting_) return true;
    --waits_to_skip_;
    checks_left_ = 0;
    return false;
  }

  std::uint8_t checks_left_ = 0;
  bool is_waiting_ = false;
  unsigned waits_to_skip_ = 0;
  unsigned next_skip_ = 0;
};

}  // namespace verbsmith::soft
