#include "card/mlx5/devx/events.hpp"

#include <endian.h>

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
  return record;
}

}  // namespace

EventType event_type_of(std::uint16_t number) {
  if (number == static_cast<std::uint16_t>(EventType::completion)) return EventType::completion;
  for (const auto& [event, type] : asynchronous_events) {
    if (number == static_cast<std::uint16_t>(type)) return type;
  }
  refuse(EOPNOTSUPP, "the card raises no DevX event {:#x}", number);
}

void EventSource::subscribe(Subscription subscription) {
  std::erase_if(subscriptions_, [](const Subscription& each) { return each.channel.expired(); });
  subscriptions_.push_back(std::move(subscription));
}

void EventSource::announce(EventType type, std::uint32_t number) const noexcept {
  for (const Subscription& each : subscriptions_) {
    const auto channel = each.channel.lock();
    if (each.type != type || !channel) continue;
    each.omits_data ? channel->push(each.cookie) : channel->push(record_of(each.cookie, type, number));
  }
}

void EventSource::announce(ibv_event_type event, std::uint32_t number) const noexcept {
  for (const auto& [known, type] : asynchronous_events) {
    if (known == event) announce(type, number);
  }
}

}  // namespace verbsmith::card::mlx5::devx
