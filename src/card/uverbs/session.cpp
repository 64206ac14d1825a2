#include "card/uverbs/session.hpp"

#include "card/uverbs/node.hpp"

namespace verbsmith::card {

CardAddress::CardAddress(Session& session, const Domain& domain, const ibv_ah_attr& attributes)
    : Object(session), address(session.context(), domain, attributes) {}

Session::Session(Device& device)
    : context_(std::make_shared<Context>(device)), bar_(std::make_shared<Bar>(device)) {
  device.add_listener(*this);
}

Session::~Session() { device().remove_listener(*this); }

void Session::close() noexcept {
  // What has arrived was sent before this, and its sender deserves the ACK.
  engine().fabric().catch_up();
  // An object is younger than those that it uses.
  while (!objects_.empty()) objects_.extract(std::prev(objects_.end()));
  context_->close();
}

void Session::begin() {
  if (has_begun()) refuse(EINVAL, "this descriptor has its context already");
  events_.emplace();
}

void Session::destroy(Object& object) {
  object.check_can_be_destroyed();
  objects_.extract(object.serial());
}

std::shared_ptr<EventFile> Session::open_channel() {
  auto channel = std::make_shared<EventFile>();
  channels_[channel->number()] = channel;
  watch_for_close(channel->number());
  return channel;
}

std::shared_ptr<EventFile> Session::find_channel(int descriptor) const {
  if (const auto known = channels_.find(descriptor);
      known != channels_.end() && known->second->is(descriptor))
    return known->second;
  refuse(EBADF, "{} is no event channel of this context", descriptor);
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): a driver changes its copy
std::unique_ptr<CardSrq> Session::create_srq(SrqRequest /*request*/, Command& /*command*/) {
  refuse(EOPNOTSUPP, "{} has no SRQs", device().name());
}

std::unique_ptr<CardWq> Session::create_wq(WqRequest /*request*/, Command& /*command*/) {
  refuse(EOPNOTSUPP, "{} has no work queues", device().name());
}

std::shared_ptr<std::byte[]> Session::place_device_memory(std::size_t /*size*/, Command& /*command*/) {
  refuse(EOPNOTSUPP, "{} has no device memory", device().name());
}

void Session::on_device_event(ibv_event_type event, std::uint8_t port) noexcept {
  if (has_begun() && !context_->is_dead())
    events_->push(ib_uverbs_async_event_desc{.element = port, .event_type = event});
}

}  // namespace verbsmith::card
