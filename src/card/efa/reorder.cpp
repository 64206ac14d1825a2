#include "card/efa/reorder.hpp"

namespace verbsmith::card::efa {

void Reorderer::hold(const Send& send, const Route& route) noexcept {
  // For a program that posts and then waits for its peer by other means. It is long, so that a program that
  // merely loses its CPU between two posts seldom gets another order.
  constexpr Time longest_hold = 100 * millisecond;
  held_[size_++] = {send, route};
  if (size_ > window) release_one();
  if (!hook_.linked()) holding_.push_back(hook_);
  deadline_ = engine_.now() + longest_hold;
  if (!is_running()) engine_.scheduler().start_timer(*this);
}

// By a remainder, since the standard's distributions differ between libraries.
void Reorderer::release_one() noexcept {
  Held& chosen = held_[random_() % size_];
  outlet_.enqueue(chosen.send, chosen.route);
  chosen = held_[--size_];
}

void Reorderer::release_all() noexcept {
  hook_.unlink();
  if (size_ == 0) return;
  while (size_ != 0) release_one();
  outlet_.start_sending();
}

std::optional<Time> Reorderer::on_tick(Time now) noexcept {
  if (size_ != 0 && now < deadline_) return deadline_;
  release_all();
  return std::nullopt;
}

}  // namespace verbsmith::card::efa
