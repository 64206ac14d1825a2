#include "verbs/watch.hpp"

#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <map>
#include <set>

#include "support/descriptor.hpp"

namespace verbsmith::detail {

using namespace std::chrono_literals;

/// The descriptors of the followers, behind one that the lookout sleeps on.
class Watch::Relay {
 public:
  /// Null if the process is out of descriptors.
  static std::unique_ptr<Relay> open() {
    auto relay = std::make_unique<Relay>();
    if (!relay->epoll_ || !relay->doorbell_ || !relay->start_watching(relay->doorbell_.number()))
      return nullptr;
    return relay;
  }

  [[nodiscard]] int fd() const noexcept { return epoll_.number(); }
  void ring() const noexcept { ::eventfd_write(doorbell_.number(), 1); }
  [[nodiscard]] Place* any_owner() const noexcept {
    return owners_.empty() ? nullptr : *owners_.begin()->second.begin();
  }

  bool add(int descriptor, Place& owner) {
    if (!owners_.contains(descriptor) && !start_watching(descriptor)) return false;
    owners_[descriptor].insert(&owner);
    return true;
  }

  void remove(int descriptor, Place& owner) noexcept {
    const auto entry = owners_.find(descriptor);
    if (entry == owners_.end()) return;
    entry->second.erase(&owner);
    if (entry->second.empty()) forget(descriptor);
  }

  /// Wakes the owners of each readable descriptor, and forgets it, since it may stay readable.
  void dispatch() noexcept {
    for (epoll_event event{}; ::epoll_wait(fd(), &event, 1, 0) == 1;) {
      const int descriptor = event.data.fd;
      if (eventfd_t rings = 0; descriptor == doorbell_.number()) {
        ::eventfd_read(descriptor, &rings);
        continue;
      }
      for (Place* owner : owners_[descriptor]) ::sem_post(&owner->semaphore_);
      forget(descriptor);
    }
  }

 private:
  // Once only, since the kernel keeps watching a file that was closed here but is open elsewhere.
  [[nodiscard]] bool start_watching(int descriptor) const noexcept {
    const std::uint32_t once = descriptor == doorbell_.number() ? 0U : EPOLLONESHOT;
    epoll_event event{.events = EPOLLIN | once, .data = {.fd = descriptor}};
    return ::epoll_ctl(fd(), EPOLL_CTL_ADD, descriptor, &event) == 0;
  }

  void forget(int descriptor) noexcept {
    ::epoll_ctl(fd(), EPOLL_CTL_DEL, descriptor, nullptr);
    owners_.erase(descriptor);
  }

  support::Descriptor epoll_ = support::Descriptor::unmarked([] { return ::epoll_create1(EPOLL_CLOEXEC); });
  support::Descriptor doorbell_ =
      support::Descriptor::unmarked([] { return ::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK); });
  std::map<int, std::set<Place*>> owners_;
};

Watch::Watch() = default;
Watch::~Watch() = default;

bool Watch::enrol(Place& place, const Descriptors& descriptors) {
  for (const int descriptor : descriptors) {
    if (descriptor < 0) continue;
    if (!relay_) relay_ = Relay::open();
    if (!relay_ || !relay_->add(descriptor, place)) return false;
    if (lookout_ == nullptr) lookout_ = &place;
  }
  return true;
}

void Watch::withdraw(Place& place, const Descriptors& descriptors) noexcept {
  if (!relay_) return;
  for (const int descriptor : descriptors) relay_->remove(descriptor, place);
  if (lookout_ == &place) lookout_ = nullptr;
  if (lookout_ != nullptr) return;
  // Whoever is woken enrols again, and so becomes the lookout, or comes here in turn.
  if (Place* heir = relay_->any_owner()) return wake(*heir);
  relay_.reset();
}

void Watch::wake(Place& place) noexcept {
  if (lookout_ == &place) return relay_->ring();
  ::sem_post(&place.semaphore_);
}

Watch::Place::Place(Watch& watch) : watch_(watch) {
  ::sem_init(&semaphore_, 0, 0);
  const std::lock_guard lock(watch_.mutex_);
  position_ = watch_.line_.insert(watch_.line_.end(), this);
}

Watch::Place::~Place() {
  const std::lock_guard lock(watch_.mutex_);
  const bool was_first = position_ == watch_.line_.begin();
  watch_.line_.erase(position_);
  if (was_first && !watch_.line_.empty()) watch_.wake(*watch_.line_.front());
  ::sem_destroy(&semaphore_);
}

bool Watch::Place::is_first() const {
  const std::lock_guard lock(watch_.mutex_);
  return position_ == watch_.line_.begin();
}

// It always has a deadline, since the kernel would restart a sleep without one after a signal.
void Watch::Place::sleep(const Wait& wait) {
  const auto end = (Wait::Clock::now() + wait.remaining().value_or(24h)).time_since_epoch();
  const auto seconds = std::chrono::floor<std::chrono::seconds>(end);
  const timespec deadline{seconds.count(), std::chrono::nanoseconds(end - seconds).count()};
  ::sem_clockwait(&semaphore_, CLOCK_MONOTONIC, &deadline);
}

bool Watch::Place::follow(int descriptor, const Wait& wait) {
  struct Enrolment {
    Place& place;
    Descriptors descriptors;
    ~Enrolment() {
      const std::lock_guard lock(place.watch_.mutex_);
      place.watch_.withdraw(place, descriptors);
    }
  };
  const Enrolment enrolment{*this, {descriptor, cancellation_of(wait)}};
  do {
    std::unique_lock lock(watch_.mutex_);
    if (position_ == watch_.line_.begin()) return false;
    const bool is_watched = watch_.enrol(*this, enrolment.descriptors);
    const bool is_lookout = watch_.lookout_ == this;
    std::array<pollfd, 2> events = {
        {{descriptor, POLLIN, 0}, {is_lookout ? watch_.relay_->fd() : -1, POLLIN, 0}}};
    lock.unlock();

    const Wait limit = is_watched ? wait : wait.at_most(1ms);
    static_cast<void>((is_lookout ? limit : limit.at_most(0s)).poll(events));
    if (events[0].revents != 0) return true;
    if (is_lookout) {
      lock.lock();
      watch_.relay_->dispatch();
    } else {
      sleep(limit);
    }
  } while (!wait.expired());
  return false;
}

}  // namespace verbsmith::detail
