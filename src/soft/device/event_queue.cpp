#include "soft/device/event_queue.hpp"

#include <fcntl.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>

namespace verbsmith::soft {
namespace {

int open_counter() { return ::eventfd(0, EFD_CLOEXEC | EFD_SEMAPHORE); }

}  // namespace

void EventSource::hand_out() noexcept {
  if (std::exchange(epoch_, fork_epoch()) != fork_epoch()) unacknowledged_ = 0;
  ++unacknowledged_;
}

void EventSource::acknowledge(unsigned count) noexcept {
  unacknowledged_ -= std::min(count, unacknowledged_);
}

void EventSource::await_acknowledgements(Node& node) {
  // Events that the parent took are the parent's to acknowledge.
  wait_unlocked(node, [this] { return unacknowledged_ == 0 || epoch_ != fork_epoch(); });
}

EventQueue::EventQueue() {
  entries_.reserve(8);
  descriptor_ = open_counter();
  if (descriptor_ < 0) refuse_errno("open an event descriptor");
  Node::get().repair_after_fork(*this);
}

void EventQueue::close() noexcept {
  fork_hook.unlink();
  if (descriptor_ >= 0) ::close(std::exchange(descriptor_, -1));
}

void EventQueue::drop_taken() noexcept {
  entries_.erase(entries_.begin(), entries_.begin() + static_cast<std::ptrdiff_t>(taken_));
  taken_ = 0;
}

void EventQueue::push(EventSource& source, const ibv_async_event& event) noexcept {
  if (taken_ * 2 >= entries_.size()) drop_taken();
  if (errno_result([&] { entries_.push_back({&source, event}); }) != 0) return;
  // The raw system call, because write() is a point of cancellation.
  const std::uint64_t one = 1;
  ::syscall(SYS_write, descriptor_, &one, sizeof one);
}

void EventQueue::withdraw(const EventSource& source) noexcept {
  drop_taken();
  auto dropped = std::erase_if(entries_, [&](const Entry& entry) { return entry.source == &source; });
  std::uint64_t count = 0;
  const iovec buffer{&count, sizeof count};
  // A count that cannot be taken back, because a waiter has it already, only costs that waiter a loop.
  while (dropped-- > 0 && ::preadv2(descriptor_, &buffer, 1, -1, RWF_NOWAIT) > 0) {
  }
}

int EventQueue::wait(ibv_async_event& event) {
  for (;;) {
    std::uint64_t count = 0;
    if (::read(descriptor_, &count, sizeof count) < 0) return -1;
    const Turn turn;
    if (taken_ == entries_.size()) continue;
    const Entry& entry = entries_[taken_++];
    entry.source->hand_out();
    event = entry.event;
    return 0;
  }
}

// The counter is shared with the parent, so the child puts one of its own under the same number.
void EventQueue::after_fork() noexcept {
  entries_.clear();
  taken_ = 0;
  const int flags = ::fcntl(descriptor_, F_GETFL);
  const int fresh = open_counter();
  if (fresh < 0) return close();
  ::fcntl(fresh, F_SETFL, flags);
  ::dup3(fresh, descriptor_, O_CLOEXEC);
  ::close(fresh);
}

}  // namespace verbsmith::soft
