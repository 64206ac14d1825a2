// Event channels, and the work that is done when the application takes an event.
#include "soft/frontend/rdmacm/events.hpp"

#include "soft/frontend/rdmacm/multicast.hpp"
#include "soft/frontend/rdmacm/queue_pairs.hpp"
#include "soft/frontend/rdmacm/sockets.hpp"
#include "soft/log.hpp"
#include "soft/soft.hpp"
#include "soft/strict/strict.hpp"

namespace verbsmith::soft::cm {
namespace {

void fail_event(Event& event, rdma_cm_event_type type, int code) {
  event.event = type;
  event.status = -code;
  event.detail = take_failure_detail();
}

// QPs change state here and not when the message arrives, as with librdmacm: a program that works on
// the soft device must not count on a QP being ready before it has taken the event.
void deliver(Event& event) {
  auto& id = static_cast<Id&>(*event.id);
  switch (abi::type_of(event)) {
    case RDMA_CM_EVENT_CONNECT_REQUEST:
      id.synchronous = event.owner->synchronous;
      id.queue = channel_or_new(id.synchronous ? nullptr : event.owner->channel);
      id.channel = id.queue.get();
      hand_over(id);
      break;
    case RDMA_CM_EVENT_CONNECT_RESPONSE:
      if (id.qp == nullptr) break;
      if (const int code = errno_result([&] { make_qp_ready(id); }); code != 0) {
        fail_event(event, RDMA_CM_EVENT_CONNECT_ERROR, code);
        id.handshake.reject(Reason::consumer);
        fail_qp(id);
      } else {
        event.event = RDMA_CM_EVENT_ESTABLISHED;
        id.handshake.confirm();
      }
      break;
    case RDMA_CM_EVENT_REJECTED: fail_qp(id); break;
    case RDMA_CM_EVENT_MULTICAST_JOIN:
      if (const int code = errno_result([&] { attach_to_group(id, event.param.ud.ah_attr.grh.dgid); });
          code != 0) {
        fail_event(event, RDMA_CM_EVENT_MULTICAST_ERROR, code);
      }
      break;
    default: break;
  }
}

// A request that cannot be delivered, for want of a descriptor, must not leave its sender waiting.
void deliver_or_drop(Event& event) {
  try {
    deliver(event);
  } catch (...) {
    auto& id = static_cast<Id&>(*event.id);
    if (id.listener != nullptr) drop_request(id);
    throw;
  }
}

void acknowledge(rdma_cm_event* handle) {
  const std::unique_ptr<Event> event(static_cast<Event*>(handle));
  if (event->epoch == fork_epoch()) Manager::get().acknowledge(*event->owner);
}

/// Takes the next event of the channel that `find` gives under the lock.
template <typename Find>
int take_event(const char* call, Find find, rdma_cm_event** result) {
  std::shared_ptr<Channel> channel;
  for (;;) {
    std::unique_ptr<Event> event;
    const int code = errno_result(call, [&] {
      const Manager::Lock lock;
      if (!channel) channel = find();
      event = channel->pop();
      if (event) {
        deliver_or_drop(*event);
        ++event->owner->unacknowledged;
      } else if (channel->blocks()) {
        channel->expect_sleeper();
      } else {
        throw Refusal{EAGAIN, {}};
      }
    });
    if (code != 0) return -1;
    if (event) {
      if (!event->detail.empty())
        log_error("{} reports the status {}: {}", call, event->status, event->detail);
      if (event->status != 0) record_failure(errno, std::move(event->detail));
      *result = event.release();
      return 0;
    }
    // Outside all that catches: cancelling a thread unwinds it from here.
    if (!channel->sleep()) return -1;
  }
}

}  // namespace

std::shared_ptr<Channel> channel_or_new(rdma_event_channel* handle) {
  auto& channels = Manager::get().channels;
  if (handle == nullptr) {
    auto channel = std::make_shared<Channel>();
    return channels.emplace(channel.get(), channel).first->second;
  }
  const auto entry = channels.find(handle);
  if (entry == channels.end()) refuse(EBADF, "the event channel was destroyed");
  return entry->second;
}

void release_own_channel(const Id& id) {
  if (id.synchronous) Manager::get().channels.erase(id.channel);
}

void release_held_event(Id& id) {
  if (id.event != nullptr) acknowledge(std::exchange(id.event, nullptr));
}

int complete(const char* call, rdma_cm_id* handle) {
  auto& id = static_cast<Id&>(*handle);
  if (!id.synchronous) return 0;
  const auto own_channel = [&] {
    release_held_event(id);
    return id.queue;
  };
  if (take_event(call, own_channel, &id.event) != 0) return -1;
  const int status = abi::type_of(*id.event) == RDMA_CM_EVENT_DEVICE_REMOVAL ? -ENODEV : id.event->status;
  if (status == 0) return 0;
  errno = status < 0 ? -status : ECONNREFUSED;
  return -1;
}

rdma_event_channel* create_event_channel() {
  return pointer_result(Call("rdma_create_event_channel"), []() -> rdma_event_channel* {
    const Manager::Lock lock;
    return channel_or_new(nullptr).get();
  });
}

void destroy_event_channel(rdma_event_channel* handle) {
  errno_result(Call("rdma_destroy_event_channel", Call::Kind::teardown), [&] {
    const Manager::Lock lock;
    Manager& manager = Manager::get();
    auto entry = manager.channels.extract(handle);
    if (entry.empty()) return;
    if (entry.mapped()->blocks()) manager.retired_channel = entry.mapped();
    entry.mapped()->close();
  });
}

int get_cm_event(rdma_event_channel* handle, rdma_cm_event** event) {
  const auto find = [&] {
    if (handle == nullptr || event == nullptr)
      refuse(EINVAL, "the channel or the place for the event is null");
    const auto& retired = Manager::get().retired_channel;
    return handle == retired.get() ? retired : channel_or_new(handle);
  };
  constexpr const char* call = "rdma_get_cm_event";
  if (errno_result(Call(call), [] {}) != 0 || take_event(call, find, event) != 0) return -1;
  strict::reveal_completions();
  return 0;
}

int ack_cm_event(rdma_cm_event* event) {
  return minus_one_result(Call("rdma_ack_cm_event", Call::Kind::teardown), [&] {
    if (event == nullptr) refuse(EINVAL, "the event is null");
    const Manager::Lock lock;
    acknowledge(event);
  });
}

int migrate_id(rdma_cm_id* handle, rdma_event_channel* channel) {
  return with_id("rdma_migrate_id", handle, [&](Id& id) {
    if (id.synchronous && channel == nullptr) refuse(EINVAL, "the id is synchronous already");
    auto target = channel_or_new(channel);
    if (id.synchronous) release_held_event(id);
    target->push(id.queue->extract(id));
    release_own_channel(id);
    id.channel = target.get();
    id.queue = std::move(target);
    id.synchronous = channel == nullptr;
    Manager::get().await_acknowledgements(id);
  });
}

}  // namespace verbsmith::soft::cm
