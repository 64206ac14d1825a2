#include "soft/frontend/ibverbs/event_queue.hpp"

#include <fcntl.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>

#include "soft/runtime/guards.hpp"

namespace verbsmith::soft {
namespace {

Descriptor open_counter() {
  return Descriptor([] { return ::eventfd(0, EFD_CLOEXEC | EFD_SEMAPHORE); }, Descriptor::InChild::kept);
}

}  // namespace

void EventSource::hand_out() noexcept {
  if (std::exchange(epoch_, fork_epoch()) != fork_epoch()) unacknowledged_ = 0;
  ++unacknowledged_;
}

void EventSource::acknowledge(unsigned count) noexcept {
  unacknowledged_ -= std::min(count, unacknowledged_);
}

void EventSource::await_acknowledgements(Runtime& runtime) {
  // Events that the parent took are the parent's to acknowledge.
  runtime.wait_until([this] { return unacknowledged_ == 0 || epoch_ != fork_epoch(); });
}

EventQueue::EventQueue() {
  entries_.reserve(8);
  descriptor_ = open_counter();
  if (!descriptor_) refuse_errno("open an event descriptor");
  Runtime::get().repair_after_fork(*this);
}

void EventQueue::close() noexcept {
  fork_hook.unlink();
  descriptor_.reset();
}

void EventQueue::drop_taken() noexcept {
  entries_.erase(entries_.begin(), entries_.begin() + static_cast<std::ptrdiff_t>(taken_));
  dropped_ += std::exchange(taken_, 0);
}

void EventQueue::skip_withdrawn() noexcept {
  while (taken_ != entries_.size() && entries_[taken_].source == nullptr) ++taken_;
}

void EventQueue::push(EventSource& source, const ibv_async_event& event) noexcept {
  const std::lock_guard lock(push_mutex_);
  if (taken_ * 2 >= entries_.size()) drop_taken();
  if (errno_result([&] { entries_.push_back({&source, event}); }) != 0) return;
  // The raw system call, because write() is a point of cancellation.
  const std::uint64_t one = 1;
  ::syscall(SYS_write, descriptor_.get(), &one, sizeof one);
}

void EventQueue::withdraw(const EventSource& source) noexcept {
  std::size_t withdrawn = 0;
  index_.take(
      &source, dropped_ + taken_, dropped_ + entries_.size(),
      [&](std::uint64_t position) { return entries_[position - dropped_].source; },
      [&](std::uint64_t position) {
        entries_[position - dropped_].source = nullptr;
        ++withdrawn;
      });
  skip_withdrawn();
  std::uint64_t count = 0;
  const iovec buffer{&count, sizeof count};
  // A count that cannot be taken back, because a waiter has it already, only costs that waiter a loop.
  while (withdrawn-- > 0 && ::preadv2(descriptor_.get(), &buffer, 1, -1, RWF_NOWAIT) > 0) {
  }
}

int EventQueue::wait(ibv_async_event& event) {
  for (;;) {
    std::uint64_t count = 0;
    if (::read(descriptor_.get(), &count, sizeof count) < 0) return -1;
    const LockGuard guard;
    if (guard.is_nested()) {
      errno = EDEADLK;
      return -1;
    }
    if (taken_ == entries_.size()) continue;
    const Entry& entry = entries_[taken_++];
    entry.source->hand_out();
    event = entry.event;
    skip_withdrawn();
    return 0;
  }
}

// The counter is shared with the parent, so the child puts one of its own under the same number.
void EventQueue::after_fork() noexcept {
  taken_ = entries_.size();
  Descriptor fresh;
  errno_result([&] { fresh = open_counter(); });
  ::fcntl(fresh.number(), F_SETFL, ::fcntl(descriptor_.number(), F_GETFL));
  descriptor_.replace_with(std::move(fresh));
}

}  // namespace verbsmith::soft
