#include "verbsmith/wait.hpp"

#include <sys/eventfd.h>

#include <algorithm>
#include <cerrno>
#include <vector>

#include "support/descriptor.hpp"
#include "support/format.hpp"
#include "verbsmith/error.hpp"
#include "verbsmith/poll_state.hpp"

namespace verbsmith {
namespace {

struct EventDescriptor {
  const support::Descriptor owner =
      support::Descriptor::unmarked([] { return eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK); });
  const int descriptor = owner.number();
};

timespec to_timespec(std::chrono::nanoseconds time) {
  const auto seconds = std::chrono::floor<std::chrono::seconds>(time);
  return {seconds.count(), (time - seconds).count()};
}

}  // namespace

Cancellation::Cancellation() {
  const auto event = std::make_shared<EventDescriptor>();
  if (event->descriptor < 0) {
    const int code = errno;
    throw Error(code, "cannot create the descriptor of a cancellation");
  }
  descriptor_ = {event, &event->descriptor};
}

void Cancellation::cancel() const noexcept { eventfd_write(fd(), 1); }

bool Cancellation::cancelled() const noexcept {
  pollfd event{fd(), POLLIN, 0};
  return ::poll(&event, 1, 0) > 0;
}

Wait Wait::started() const noexcept {
  if (limit_ != Limit::timeout) return *this;
  Wait copy = *this;
  copy.time_ += Clock::now().time_since_epoch();
  copy.limit_ = Limit::deadline;
  return copy;
}

Wait Wait::at_most(Clock::duration timeout) const noexcept {
  Wait copy = *this;
  copy.time_ = std::clamp(timeout, Clock::duration::zero(), remaining().value_or(longest));
  copy.limit_ = Limit::timeout;
  return copy.started();
}

std::optional<Wait::Clock::duration> Wait::remaining() const noexcept {
  if (limit_ == Limit::none) return std::nullopt;
  if (limit_ == Limit::timeout) return time_;
  const Clock::duration now = Clock::now().time_since_epoch();
  return time_ > now ? time_ - now : Clock::duration::zero();
}

bool Wait::poll(std::span<pollfd> descriptors) const {
  std::vector<pollfd> all(descriptors.size() + 1, {cancel_descriptor_, POLLIN, 0});
  std::ranges::copy(descriptors, all.begin());
  const Wait fixed = started();
  detail::release_cq_lock();
  while (true) {
    if (signal_check_ != nullptr) signal_check_(signal_argument_);
    const std::optional<Clock::duration> left = fixed.remaining();
    const timespec timeout = to_timespec(left.value_or(Clock::duration::zero()));
    const int ready = ppoll(all.data(), all.size(), left ? &timeout : nullptr, nullptr);
    if (ready < 0) {
      const int code = errno;
      if (code == EINTR) continue;
      throw Error(code, "cannot wait on descriptors");
    }
    if (all.back().revents != 0) throw Error(ECANCELED, "the wait was cancelled");
    std::copy_n(all.begin(), descriptors.size(), descriptors.begin());
    return ready > 0;
  }
}

std::size_t Wait::until_readable(std::initializer_list<int> descriptors, std::string_view what) const {
  std::vector<pollfd> events;
  events.reserve(descriptors.size());
  for (const int descriptor : descriptors) events.push_back({descriptor, POLLIN, 0});
  if (!poll(events)) throw Error(ETIMEDOUT, support::format("timed out waiting for {}", what));
  const auto ready = std::ranges::find_if(events, [](const pollfd& event) { return event.revents != 0; });
  if ((ready->revents & POLLNVAL) != 0) {
    throw Error(EBADF, support::format("cannot wait for {}: its descriptor is closed", what));
  }
  return ready - events.begin();
}

}  // namespace verbsmith
