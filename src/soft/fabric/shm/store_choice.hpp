// How the writer stores a long payload into the ring.
//
// An ordinary store must first take its cache line from the reader. If the two cores share no cache, that
// takes several times as long as non-temporal stores, which go to memory. The writer times both kinds.
#pragma once

#include "soft/fabric/shm/copy_choice.hpp"

namespace verbsmith::soft {

class StoreChoice {
 public:
  /// A shorter payload is over before its stores have shown their cost.
  static constexpr std::uint32_t shortest = 8192;

  /// These two are for the next payload.
  [[nodiscard]] bool is_timed() const noexcept { return payloads_ % payloads_a_sample == 0; }
  [[nodiscard]] bool is_non_temporal() const noexcept {
    // They must gain much, since the reader then has to fetch from memory.
    const bool are_favoured = non_temporal_ != 0 && non_temporal_ + non_temporal_ / 2 < ordinary_;
    if (are_favoured) return payloads_ % payloads_a_trial != 0;
    // Non-temporal stores cost the same wherever the cores are, so once timed they seldom need another trial.
    return payloads_ % (payloads_ < rare_trials ? payloads_a_trial : rare_trials) == 0;
  }

  /// `duration` is ignored unless the payload `is_timed`.
  void count(std::uint32_t length, Time duration) noexcept {
    if (is_timed()) step_towards(is_non_temporal() ? non_temporal_ : ordinary_, cost_of(length, duration));
    ++payloads_;
  }

 private:
  static constexpr unsigned payloads_a_sample = 7;
  static constexpr unsigned payloads_a_trial = 9 * payloads_a_sample;
  static constexpr unsigned rare_trials = 16 * payloads_a_trial;

  Time ordinary_ = 0;
  Time non_temporal_ = 0;
  unsigned payloads_ = 1;
};

}  // namespace verbsmith::soft
