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

bool Operation::done() { return peer().poll(*task_, Effort::none); }

Operation& Operation::wait(const Wait& wait) {
  peer().wait(*task_, wait);
  check();
  return *this;
}

void Operation::cancel() noexcept {
  if (peer_) peer_->cancel(*task_);
}

void Operation::check() {
  if (!done()) throw Error(EINPROGRESS, "the operation is not done yet");
  if (task_->error) std::rethrow_exception(task_->error);
}

Message Operation::take() {
  check();
  std::optional<detail::Inbox::Entry> entry = std::exchange(task_->received, std::nullopt);
  if (!entry) throw Error(EINVAL, "the operation has no bytes to hand over");
  return std::move(entry->message);
}

std::uint64_t Operation::previous() {
  check();
  return task_->previous;
}

}  // namespace verbsmith
