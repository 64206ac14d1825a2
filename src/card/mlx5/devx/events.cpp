#include "card/mlx5/devx/events.hpp"

#include <endian.h>
#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace verbsmith::card::mlx5::devx {
namespace {

constexpr std::pair<ibv_event_type, EventType> asynchronous_events[] = {
    {IBV_EVENT_COMM_EST, EventType::communication_established},
    {IBV_EVENT_CQ_ERR, EventType::cq_error},
    {IBV_EVENT_QP_FATAL, EventType::qp_fatal},
    {IBV_EVENT_QP_REQ_ERR, EventType::invalid_request},
    {IBV_EVENT_QP_ACCESS_ERR, EventType::access_error},
    {IBV_EVENT_SRQ_ERR, EventType::srq_error},
    {IBV_EVENT_QP_LAST_WQE_REACHED, EventType::last_wqe_reached},
};

/// The cookie, and then the entry that a card writes to its event queue.
struct EventRecord {
  std::uint64_t cookie;
  std::array<__be32, 16> entry;
};

EventRecord record_of(std::uint64_t cookie, EventType type, std::uint32_t number) noexcept {
  constexpr std::size_t word_of_failed_cq = 8;
  constexpr std::size_t word_of_queue = 14;
  EventRecord record{cookie, {htobe32(static_cast<std::uint32_t>(type) << 16)}};
  record.entry[type == EventType::cq_error ? word_of_failed_cq : word_of_queue] = htobe32(number);
  // A CQ of this card fails only by an overrun.
  constexpr std::size_t word_of_syndrome = 10;
  constexpr std::uint32_t overrun = 1;
  if (type == EventType::cq_error) record.entry[word_of_syndrome] = htobe32(overrun);
  return record;
}

// The raw system call, because write() is a point of cancellation.
void add_one(const Descriptor& counter) noexcept {
  const int callers_errno = errno;
  const std::uint64_t one = 1;
  ::syscall(SYS_write, counter.get(), &one, sizeof one);
  errno = callers_errno;
}

}  // namespace

EventType event_type_of(std::uint16_t number) {
  if (number == static_cast<std::uint16_t>(EventType::completion)) return EventType::completion;
  for (const auto& [event, type] : asynchronous_events) {
    if (number == static_cast<std::uint16_t>(type)) return type;
  }
  refuse(EOPNOTSUPP, "the card raises no DevX event {:#x}", number);
}

std::shared_ptr<const Descriptor> hold_counter(int descriptor) {
  auto counter = std::make_shared<const Descriptor>(
      Descriptor::unmarked([&] { return ::fcntl(descriptor, F_DUPFD_CLOEXEC, 0); }));
  if (!*counter) refuse(EBADF, "{} is no open descriptor", descriptor);
  std::array<char, 32> name{};
  const std::string link = support::format("/proc/self/fd/{}", counter->number());
  // Without /proc there is no telling.
  if (::readlink(link.c_str(), name.data(), name.size() - 1) > 0 &&
      std::string_view(name.data()) != "anon_inode:[eventfd]") {
    refuse(EINVAL, "the descriptor {} is no eventfd", descriptor);
  }
  return counter;
}

void EventSource::subscribe(Subscription subscription) {
  std::erase_if(subscriptions_, [](const Subscription& each) { return each.channel.expired(); });
  subscriptions_.push_back(std::move(subscription));
}

void EventSource::announce(EventType type, std::uint32_t number) const noexcept {
  for (const Subscription& each : subscriptions_) {
    const auto channel = each.channel.lock();
    if (each.type != type || !channel) continue;
    if (each.counter) {
      add_one(*each.counter);
    } else {
      each.omits_data ? channel->push(each.cookie) : channel->push(record_of(each.cookie, type, number));
    }
  }
}

void EventSource::announce(ibv_event_type event, std::uint32_t number) const noexcept {
  for (const auto& [known, type] : asynchronous_events) {
    if (known == event) announce(type, number);
  }
}

}  // namespace verbsmith::card::mlx5::devx
