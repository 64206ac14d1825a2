#include "verbs/watch.hpp"

#include "verbsmith/error.hpp"

namespace verbsmith::detail {
namespace {

std::optional<Cancellation> make_doorbell() {
  try {
    return Cancellation();
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace

Watch::Place::Place(Watch& watch) : watch_(watch) {
  const std::lock_guard lock(watch_.mutex_);
  if (!watch_.line_.empty()) doorbell_ = make_doorbell();
  position_ = watch_.line_.insert(watch_.line_.end(), this);
}

Watch::Place::~Place() {
  const std::lock_guard lock(watch_.mutex_);
  const bool was_first = position_ == watch_.line_.begin();
  watch_.line_.erase(position_);
  if (!was_first || watch_.line_.empty()) return;
  if (const std::optional<Cancellation>& next = watch_.line_.front()->doorbell_) next->cancel();
}

bool Watch::Place::is_first() const {
  const std::lock_guard lock(watch_.mutex_);
  return position_ == watch_.line_.begin();
}

}  // namespace verbsmith::detail
