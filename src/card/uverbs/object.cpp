#include "card/uverbs/object.hpp"

#include "card/uverbs/session.hpp"

namespace verbsmith::card {
namespace {

std::uint64_t objects_made = 0;

}  // namespace

Object::Object(Session& session, std::uint64_t user_handle)
    : session_(session), handle_(handles.add(*this)), user_handle_(user_handle), serial_(++objects_made) {}

Object::~Object() { handles.remove(handle_); }

void Object::report(ibv_event_type event) noexcept {
  if (user_handle_ == 0) return;
  ++events_;
  session_.events().push(ib_uverbs_async_event_desc{.element = user_handle_, .event_type = event});
}

std::uint32_t Object::withdraw_events() noexcept {
  const std::uint64_t name = std::exchange(user_handle_, 0);
  return events_ == 0 ? 0 : events_ - std::min(events_, session_.events().withdraw(name));
}

}  // namespace verbsmith::card
