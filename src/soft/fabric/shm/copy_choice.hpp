// Whether large messages go through the ring or by a single copy, when both sides have time for either.
//
// That depends on how near the two cores are, and on whether the sender's memory is in huge pages. Neither
// can be asked, so the reader times both.
#pragma once

#include <algorithm>

#include "soft/time.hpp"
#include "soft/wire/packet.hpp"

namespace verbsmith::soft {

/// The time for a fragment's worth of bytes. It is never 0, which stands for a cost that is not known.
constexpr Time cost_of(std::uint32_t length, Time duration) noexcept {
  return std::max<Time>(duration * max_fragment / length, 1);
}

/// Follows the median of many samples, so that a dropped packet or a preempted side does not decide alone.
/// Far above them it falls faster, since it may have begun with a page fault, or with the cores far apart.
constexpr void step_towards(Time& cost, Time sample) noexcept {
  const Time step = cost / 16 + 1;
  cost = cost == 0 ? sample : std::clamp(sample, cost - (sample < cost / 2 ? cost / 4 : step), cost + step);
}

/// The reader's side: what each way has cost of late.
class CopyCosts {
 public:
  /// Whether to time the fragment after the one just read. They are so short that most go without.
  [[nodiscard]] bool samples_next_fragment() noexcept {
    return favours_single_copy() || ++fragments_ % fragments_a_sample == 0;
  }

  void add(bool single_copy, std::uint32_t length, Time duration) noexcept {
    const Time sample = cost_of(length, duration);
    if (!single_copy) return step_towards(ring_, sample);
    // These samples are too few for a median.
    single_copy_ = single_copy_ == 0 ? sample : (single_copy_ + std::min(sample, 2 * single_copy_)) / 2;
  }

  /// Only if it is clearly the faster: the ring is timed all along, but not while it is out of favour.
  [[nodiscard]] bool favours_single_copy() const noexcept {
    return single_copy_ != 0 && single_copy_ < ring_ - ring_ / 8;
  }

 private:
  static constexpr unsigned fragments_a_sample = 7;  // no divisor of a usual message

  Time ring_ = 0;
  Time single_copy_ = 0;
  unsigned fragments_ = 0;
};

/// The writer's side: now and then it takes the way that the reader does not favour, to have that timed too.
class CopyTrials {
 public:
  [[nodiscard]] bool is_on() const noexcept { return is_on_; }

  void count(std::uint32_t length) noexcept {
    bytes_left_ -= length;
    if (bytes_left_ > 0) return;
    is_on_ = !is_on_;
    if (!is_on_) pause_ = std::min(2 * pause_, longest_pause);
    bytes_left_ = is_on_ ? trial_size : pause_;
  }

  static constexpr std::uint32_t trial_size = 8 * max_fragment;

 private:
  static constexpr std::int64_t longest_pause = 64 << 20;

  std::int64_t pause_ = 2 << 20;
  std::int64_t bytes_left_ = pause_;
  bool is_on_ = false;
};

}  // namespace verbsmith::soft
