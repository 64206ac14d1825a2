#include "soft/frontend/rdmacm/channel.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <algorithm>

#include "soft/refusal.hpp"

namespace verbsmith::soft::cm {
namespace {

Descriptor open_eventfd(int flags) {
  Descriptor counter([flags] { return ::eventfd(0, EFD_CLOEXEC | flags); }, Descriptor::InChild::kept);
  if (!counter) refuse_errno("open an event channel");
  return counter;
}

}  // namespace

void Event::carry(const PrivateData& data, std::uint8_t room) {
  private_data = data;
  param.conn.private_data = private_data.data();
  param.conn.private_data_len = room;
}

Channel::Channel() : rdma_event_channel{}, counter_(open_eventfd(0)), epoch_(fork_epoch()) {
  fd = counter_.number();
  ::sem_init(&wakeup_, 0, 0);
}

Channel::~Channel() { ::sem_destroy(&wakeup_); }

void Channel::close() {
  counter_.reset();
  fd = -1;
}

bool Channel::blocks() const { return fd < 0 || (::fcntl(fd, F_GETFL) & O_NONBLOCK) == 0; }

// A forked child shares the descriptor's counter with its parent, and the queued events are the parent's.
void Channel::leave_parent() {
  if (epoch_ == fork_epoch()) return;
  if (counter_) counter_.replace_with(open_eventfd(blocks() ? 0 : EFD_NONBLOCK));
  events_.clear();
  sleepers_ = 0;
  epoch_ = fork_epoch();
}

void Channel::push(Events events) {
  leave_parent();
  if (events.empty()) return;
  events_.splice(events_.end(), events);
  // Written each time, for those who use edge-triggered epoll.
  ::eventfd_write(counter_.get(), 1);
  for (; sleepers_ > 0; --sleepers_) ::sem_post(&wakeup_);
}

void Channel::clear_if_empty() {
  // The descriptor may be a blocking one that the application has read itself.
  if (!events_.empty()) return;
  pollfd state{.fd = counter_.get(), .events = POLLIN};
  eventfd_t count = 0;
  if (::poll(&state, 1, 0) == 1) ::eventfd_read(state.fd, &count);
}

bool Channel::awaits_other_thread(const Id& owner) const {
  return latest_taker_ != std::thread::id{} && latest_taker_ != std::this_thread::get_id() &&
         std::ranges::any_of(events_, [&](const auto& event) { return event->owner == &owner; }) && blocks();
}

std::unique_ptr<Event> Channel::pop() {
  latest_taker_ = std::this_thread::get_id();
  leave_parent();
  if (events_.empty()) return nullptr;
  auto event = std::move(events_.front());
  events_.pop_front();
  clear_if_empty();
  return event;
}

Channel::Events Channel::extract(const Id& owner) {
  leave_parent();
  Events extracted;
  for (auto next = events_.begin(); next != events_.end();) {
    const auto event = next++;
    if ((*event)->owner == &owner) extracted.splice(extracted.end(), events_, event);
  }
  if (!extracted.empty()) clear_if_empty();
  return extracted;
}

}  // namespace verbsmith::soft::cm
