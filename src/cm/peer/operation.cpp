#include "verbsmith/cm/operation.hpp"

#include "cm/peer/state.hpp"

namespace verbsmith {

using Effort = detail::PeerState::Effort;

Operation& Operation::operator=(Operation&& other) noexcept {
  Operation old(std::move(other));
  peer_.swap(old.peer_);
  task_.swap(old.task_);
  return *this;
}

Operation::~Operation() {
  if (peer_) peer_->release(*task_);
}

detail::PeerState& Operation::peer() const {
  if (!peer_) throw Error(EBADF, "the operation has been moved from");
  return *peer_;
}

bool Operation::poll() { return peer().poll(*task_, Effort::all); }

bool Operation::spin() { return peer().poll(*task_, Effort::completions); }

bool Operation::done() { return peer().poll(*task_, Effort::none); }

Operation& Operation::wait(const Wait& wait) {
  peer().wait(*task_, wait);
  check();
  return *this;
}

void Operation::cancel() noexcept {
  if (peer_) peer_->cancel(*task_);
}

void Operation::abandon() noexcept {
  if (peer_) peer_->abandon(*task_);
}

void Operation::check() {
  if (!done()) throw Error(EINPROGRESS, "the operation is not done yet");
  if (task_->error) std::rethrow_exception(task_->error);
}

const Message& Operation::peek() {
  check();
  if (!task_->received || task_->placed) throw Error(EINVAL, "the operation has no bytes to hand over");
  return task_->received->message;
}

Message Operation::take() {
  static_cast<void>(peek());
  return std::exchange(task_->received, std::nullopt).value_or(detail::Inbox::Entry{}).message;
}

void Operation::discard() { detail::recycle(take()); }

bool Operation::is_placed() {
  check();
  return task_->placed.has_value();
}

std::size_t Operation::take_size() {
  if (!is_placed()) throw Error(EINVAL, "the operation has put no message in a buffer");
  if (task_->received) detail::recycle(std::move(task_->received->message));
  task_->received.reset();
  return *task_->placed;
}

std::uint64_t Operation::previous() {
  check();
  return task_->previous;
}

}  // namespace verbsmith
